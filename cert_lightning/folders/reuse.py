"""Stored results are reused only for a model that is known, or is shown, to be the same."""

from collections.abc import Callable

from cert_lightning.core.errors import require
from cert_lightning.folders.records import RecordStore
from cert_lightning.query.checks import ANOTHER_KERNEL
from cert_lightning.query.connection import Connection
from cert_lightning.query.scheduler import ask


def require_same_model(connection: Connection, store: RecordStore, replay: Callable[[], float | None]) -> str:
    """Returns why it is the same. The folder has already compared the model's identity.

    `replay` gives the share of stored results that the model repeats, or None if they cannot tell.
    """
    target, fingerprint = connection.target, store.read_fingerprint(connection.first_input)
    refusal = f"cannot resume {store.folder}: the model's answers changed. Choose another --run_dir"
    if fingerprint:
        now = ask(connection, fingerprint.inputs, alone=True)
        require(connection.same(fingerprint.outputs, now, ANOTHER_KERNEL), refusal)
    if target.version or target.identity()["weights"]:
        return f"the model has the same {'version' if target.version else 'weights'}"
    repeated = replay()
    require(
        fingerprint or repeated is not None,
        f"cannot resume {store.folder}: this model has no weights to hash, and its answers cannot show that it is "
        "the same. Choose another --run_dir, or vouch for it with cl.targets.Function(model, version=...)",
    )
    least = 0.5 if fingerprint else 1  # another machine's rounding may undo the very nearest examples
    require(repeated is None or repeated >= least, refusal)
    return "the model gives the same answers"
