"""systemd's notify protocol. Without $NOTIFY_SOCKET it does nothing."""

import logging
import os
import socket

log = logging.getLogger(__name__)


class Manager:
    def __init__(self) -> None:
        # Taken out of the environment, so that a password_command cannot speak for us.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        is_ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6 if is_ours else 0

    def tell(self, **state: object) -> None:
        if not self._address:
            return
        message = "\n".join(f"{name}={' '.join(str(value).split())}" for name, value in state.items())
        address = f"\0{self._address[1:]}" if self._address.startswith("@") else self._address
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(message.encode(), socket.MSG_DONTWAIT, address)
        except OSError as error:
            log.warning("systemd could not be told %s (%s).", ", ".join(state), error.strerror)
