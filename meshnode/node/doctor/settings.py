"""Whether a node would start with this `config.toml`."""

from meshnode.doors.http.tls import context_of
from meshnode.model.errors import InvalidError
from meshnode.node.config import Config
from meshnode.node.doctor.case import Case
from meshnode.node.doctor.findings import Verdicts, edit, fail, ok


def check_config(case: Case) -> Verdicts:
    home = case.need_home()
    if not home.config.exists():
        yield fail(
            f"{home.config} is missing.",
            "Put it back, or write the defaults: the host's name, and port 9077 on every"
            " interface. The key and the store are kept.",
            home.command("init"),
        )
        return
    try:
        config = Config.load(home.config)
        case.has_config = True
        if http := config.http_settings(home):
            http.check(home.config)
            context_of(http)
        if a2a := config.a2a_settings(home):
            a2a.check(home.config)
    except InvalidError as fault:
        yield fail(str(fault), "The node cannot start like this. Correct it:", edit(home.config))
    else:
        yield ok(f"{home.config.name} is valid.")
