"""ImageNet's 1,000 classes, from timm's tables."""


def imagenet_indices() -> dict[str, int]:
    """The class of each WordNet id."""
    from timm.data import ImageNetInfo

    return {wnid: index for index, wnid in enumerate(ImageNetInfo().label_names())}


def imagenet_names() -> list[str]:
    from timm.data import ImageNetInfo

    return [description.partition(",")[0] for description in ImageNetInfo().label_descriptions()]
