"""What all learners of classifiers share: a head for the data's classes."""

from cert_lightning.core.errors import require
from cert_lightning.data.base import Batch, Data
from cert_lightning.folders.run import RunFolder
from cert_lightning.models import Architecture
from cert_lightning.models.heads import set_classes
from cert_lightning.training.base import Learner


class Supervised(Learner):
    predicts_labels = True

    def adapt(self, data: Data) -> None:
        super().adapt(data)
        network = self.network
        names, stated = data.own_classes(network.class_names or ()) or [], network.architecture.classes
        require(
            len(names) > 1, "a classifier needs two classes or more: check data.root, and its folders or labels.csv"
        )
        require(
            self.has_weights or stated in (Architecture.classes, len(names)),
            f"the data has {len(names)} classes, but model.architecture.classes is {stated}",
        )
        if set_classes(network, names) and self.has_weights:
            self.notes.append(f"a new head for {len(names):,} classes")

    def study(self, data: Data, folder: RunFolder) -> Data:
        super().study(data, folder)
        data.name_classes(self.network.class_names or ())
        names, outputs = data.class_names(), self.network.architecture.classes
        count = len(names) if names else outputs
        require(count == outputs, f"the labels are for {count} classes, and the model has {outputs}")
        return data

    def validation_step(self, batch: Batch) -> None:
        self.check_labels(batch[1])
        super().validation_step(batch)

    def test_step(self, batch: Batch) -> None:
        self.check_labels(batch[1])
        super().test_step(batch)
