"""An interactive CLI, in a tmux server that ends with its sandbox."""

import time

from meshnode.lab.mesh import wait_for

_AGAIN_S = 2.0


class Terminal:
    pane = "%0"

    def __init__(self, user, folder, command):
        self.socket = folder.with_suffix(".tmux")
        self._user = user
        place = ("-c", folder, "-x", "160", "-y", "50")
        self._tmux("new-session", "-d", *place, *command, ";", "set", "remain-on-exit", "on")

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p", "-J")

    def shows(self, text):
        wait_for(f"{text!r} on the screen", lambda: text in self.screen)

    def press(self, key, until):
        """A CLI drops a key that comes just after a dialog opens, or takes it for pasted text."""
        due = time.monotonic()

        def has_worked():
            nonlocal due
            if time.monotonic() >= due:
                self._tmux("send-keys", key)
                due = time.monotonic() + _AGAIN_S
            return until()

        wait_for(f"{key} to be taken", has_worked)

    def enter(self, line, until, once_shown=None):
        self._tmux("set-buffer", line, ";", "paste-buffer", "-p")
        self.shows(once_shown or line)
        self.press("Enter", until)

    def has_ended(self):
        return self._show("pane_dead") == "1"

    def kill(self):
        """Sends SIGKILL, so that the CLI runs no hook."""
        self._user.run("sh", "-c", f"kill -KILL {int(self._show('pane_pid'))}")

    def _show(self, name):
        return self._tmux("display-message", "-p", f"#{{{name}}}").strip()

    def _tmux(self, *words):
        return self._user.run("tmux", "-f", "/dev/null", "-S", self.socket, *words).out
