"""Runs an amqtt broker on loopback: `python -m hil.link.amqtt_main PORT`."""

import asyncio
import sys

from amqtt.broker import Broker


async def _run_broker(port: int) -> None:
    config = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    await Broker(config).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_run_broker(int(sys.argv[1])))
