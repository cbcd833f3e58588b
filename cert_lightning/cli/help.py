"""Short help for the commands whose parsers take seconds to import. `--help-all` asks the parser."""

_RUN = {
    "--config FILE": "Settings in YAML. It may be repeated, and later files and flags win.",
    "--run_dir FOLDER": "Where everything is written. The same command resumes it.",
    "--data NAME": "CIFAR10, CIFAR100, ImageNet, ImageFolder, AudioFolder, LibriSpeech, SpeakerFolder or Trials.",
    "--data.root FOLDER": "By default $CERT_LIGHTNING_DATA, or else ./data.",
    "--data.limit N": "Use a seeded sample of this many inputs.",
    "--print_config": "Show every setting, and do nothing.",
}
_TARGET = "A shipped name, a weights or ONNX file, a hub name, package.module:name, or a class such as HTTP."
_DENOISER = {"--denoiser FILE": "The weights of the certificate's denoiser, if they have moved."}
_OWN_DATA = {
    "--data NAME": "ImageFolder, SpeakerFolder, CIFAR10, CIFAR100, ImageNet, LibriSpeech, Datasets, or your DataModule."
}
BRIEF = {
    "attack": _RUN
    | {
        "--require ACCURACY": "Exit with status 1 unless accuracy under attack is at least this.",
        "--model.target NAME": _TARGET,
        "--model.attack NAME": "Auto, Certifiable, or a standard attack. --model.attack.help NAME lists its settings.",
        "--model.attack.p P": "The success probability to prove. By default 0.1.",
        "--model.attack.epsilon R": "The radius, such as 8/255, in --model.attack.norm: l2 or linf.",
        "--model.budget N": "The most queries for one input. By default 1000.",
        "--model.max_queries N": "The most for the whole run.",
        "--model.defenses LIST": "For example [RandPre].",
        "--model.detectors LIST": "For example [Blacklight, NearestNeighbor].",
        "--trainer.devices N": "Share the inputs among this many processes.",
        "--processes_per_device N": "Run this many processes on each device, so that more cores feed it.",
    },
    "tradeoff": _RUN
    | {
        "--model.target NAME": _TARGET,
        "--model.detectors LIST": "For example [Blacklight, PIHA].",
        "--model.false_positive_rate SHARE": "What every detector is calibrated to. By default 0.001.",
        "--model.device NAME": "Such as cpu or cuda:1. By default an accelerator, if there is one.",
        "--model.sigmas LIST": "The noise levels of the certifiable attack.",
    },
    "sample": {
        "CERTIFICATE": "A file from a run's certificates folder.",
        "--count N": "The number of files. By default 10.",
        "--out FOLDER": "By default samples.",
        "--seed N": "By default 0.",
        **_DENOISER,
    },
    "verify": {
        "CERTIFICATE": "A file from a run's certificates folder.",
        "--target NAME": _TARGET,
        "--config FILE": "An attack's config, to take the model and its defenses from.",
        "--device NAME": "Such as cpu or cuda:1. By default an accelerator, if there is one.",
        "--samples N": "The number of queries. By default 1000.",
        **_DENOISER,
    },
    "fit": _RUN
    | _OWN_DATA
    | {
        "--model.weights NAME": "A shipped name, a weights file, timm/NAME or package.module:name to start from.",
        "--model.architecture NAME": "To train from scratch, for a plain state dict, or for a class of your own.",
        "--data.size N": "Train at this resolution. By default the model's.",
        "--trainer.max_epochs N": "Like every trainer.* setting, it is Lightning's.",
    },
    "test": _RUN | _OWN_DATA | {"--ckpt_path NAME": "A shipped name or a weights file. By default, what fit left."},
}


def brief_help(command: str, summary: str) -> str:
    flags = BRIEF[command] | {"--help-all": "Describe every setting."}
    width = max(map(len, flags))
    lines = (f"  {flag:{width}}  {meaning}" for flag, meaning in flags.items())
    return "\n".join([f"usage: cert-lightning {command} ...\n\n{summary}.\n", *lines])
