"""The settings of `meshnode run`, from its flags or from the supervisor's file."""

from dataclasses import dataclass

from meshnode.model import limits
from meshnode.model.errors import InvalidError

_DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class RunSettings:
    command: tuple[str, ...]
    debounce_s: float = 1.0
    batch: int = 50
    max_attempts: int = 5
    backoff_s: float = 1.0
    pass_timeout_s: float = 3600.0
    """Zero means no limit."""

    def __post_init__(self) -> None:
        for what, value, least, most, unit in (
            ("debounce", self.debounce_s, 0, _DAY_S, " s"),
            ("batch", self.batch, 1, limits.PAGE_ROWS, " messages"),
            ("number of attempts", self.max_attempts, 1, 1000, ""),
            ("backoff", self.backoff_s, 0.01, _DAY_S, " s"),
            ("pass timeout", self.pass_timeout_s, 0, 365 * _DAY_S, " s"),
        ):
            if not least <= value <= most:
                raise InvalidError(
                    f"The {what} should be from {least} to {most:,}{unit}, not {str(value)[:30]}."
                )

    def to_words(self) -> list[str]:
        """Returns these settings as arguments for `meshnode run`."""
        return [
            f"--debounce={self.debounce_s:.3f}",
            f"--batch={self.batch}",
            f"--max-attempts={self.max_attempts}",
            f"--backoff={self.backoff_s:.3f}",
            f"--pass-timeout={self.pass_timeout_s:.3f}",
            "--",
            *self.command,
        ]
