"""How a check reports a broken promise, so that it cannot be mistaken for any other error."""


class BrokenPromiseError(AssertionError):
    def __init__(self, promise, how):
        super().__init__(f"{promise}: {how}")
        self.promise = promise


def require(kept, promise, how):
    if not kept:
        raise BrokenPromiseError(promise, how)
