"""What a run measured, and what it found wrong."""

from dataclasses import dataclass, field


@dataclass
class Findings:
    figures: dict[str, object] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def require(self, holds, failure):
        if not holds:
            self.failures.append(failure)

    def require_none(self, cases, what):
        cases = sorted(cases)
        self.require(not cases, f"{what}: {len(cases):,}, such as {cases[:3]}")

    def __str__(self):
        lines = [f"{name}: {value}" for name, value in self.figures.items()]
        lines += [f"FAILED: {failure}" for failure in self.failures] or ["Passed."]
        return "\n".join(lines)
