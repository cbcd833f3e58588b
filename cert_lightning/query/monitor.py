"""What the detectors flag in one input's attack, and the accounts that they ban."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Generator, Tensor

from cert_lightning.query.deployment import Deployed
from cert_lightning.query.ledger import Ledger
from cert_lightning.query.record import Record

ANY = ""  # in place of a detector's name


class Monitor:
    def __init__(self, deployed: Sequence[Deployed], ledger: Ledger, streams: Callable[[str], Generator]) -> None:
        self.deployed, self.ledger, self.streams = deployed, ledger, streams
        self.flagged = Counter[str]()
        self.first_flag: dict[str, int] = {}
        self.rejected = self.accounts = 0
        self._open_account()

    def inspect(self, queries: Tensor) -> Tensor:
        """Which of these queries, which are not billed yet, are rejected. After a ban the rest use a new account."""
        rejected = [] if self.watchers else [False] * len(queries)
        while len(rejected) < len(queries):
            for flags in zip(*(watcher(queries[len(rejected) :]).tolist() for watcher in self.watchers), strict=True):
                flagging = [item for item, flag in zip(self.deployed, flags, strict=True) if flag]
                self._count(flagging, self.ledger.queries + len(rejected) + 1)
                is_banned = any(self.strikes[item.name] == item.detector.ban_after for item in flagging)
                rejected.append(is_banned or any(item.detector.reject for item in flagging))
                if is_banned:
                    self._open_account()
                    break
        self.rejected += sum(rejected)
        return torch.tensor(rejected)

    def noted_in(self, record: Record) -> Record:
        detections = {
            item.name: replace(
                item.on_streams_of(self.ledger.queries),
                flagged=self.flagged[item.name],
                first=self.first_flag.get(item.name),
            )
            for item in self.deployed
        }
        rates = [each.false_positives / each.benign for each in detections.values() if each.benign]
        return replace(
            record,
            detected=ANY in self.first_flag,
            queries_to_detection=self.first_flag.get(ANY),
            flagged_queries=self.flagged[ANY],
            false_positive_rate=min(1.0, sum(rates)) if rates else None,
            detections=detections,
            accounts=self.accounts if any(item.detector.ban_after for item in self.deployed) else None,
        )

    def _open_account(self) -> None:
        """No detector remembers anything of the earlier ones."""
        self.accounts += 1
        account = f" on account {self.accounts}".removesuffix(" on account 1")
        self.watchers = [
            item.detector.watch(self.streams(f"detector {index}{account}")) for index, item in enumerate(self.deployed)
        ]
        self.strikes = Counter[str]()

    def _count(self, flagging: Sequence[Deployed], number: int) -> None:
        for name in (ANY, *(item.name for item in flagging)) if flagging else ():
            self.flagged[name] += 1
            self.strikes[name] += 1
            self.first_flag.setdefault(name, number)
