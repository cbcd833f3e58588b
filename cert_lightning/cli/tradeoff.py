"""`tradeoff`."""

import yaml
from jsonargparse import ArgumentParser

from cert_lightning.cli.parsing import config_stem, expand, one_line_errors, parser_options
from cert_lightning.data import ImageData
from cert_lightning.folders.run import RunFolder
from cert_lightning.report.tables import as_text
from cert_lightning.report.tradeoff import attack_table, write_tradeoff
from cert_lightning.tradeoff.study import Tradeoff


def tradeoff(arguments: list[str]) -> None:
    parser = ArgumentParser(**parser_options("tradeoff"))
    parser.add_argument("--config", action="config")
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_argument("--run_dir", type=str | None, help="By default, under runs/ and named after the settings.")
    parser.add_class_arguments(Tradeoff, "model")
    parser.add_subclass_arguments(ImageData, "data", required=True)
    with one_line_errors():
        options = parser.parse_args(expand(arguments))
        folder = RunFolder(yaml.safe_load(parser.dump(options, format="yaml")), config_stem(options))
        built = parser.instantiate(options)
    with folder.claim(**built.model.contents(built.data)):
        results = built.model.run(
            built.data, folder.path, options.seed_everything, lambda part: print(f"Measuring: {part}", flush=True)
        )
        write_tradeoff(results, folder.path)
    print(f"\nAttacks flagged / queries flagged:\n{as_text(attack_table(results))}")
    print(f"\nReport: {folder.path / 'report.html'}")
