"""The default search, which learns from every answer."""

from cert_lightning.attacks.certifiable.guided.search import GuidedSearch

__all__ = ["GuidedSearch"]
