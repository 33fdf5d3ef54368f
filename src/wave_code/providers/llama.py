"""The local model's own process: fetch the model, and serve it until stdin closes.

It reads one `Order` from stdin, and writes a `Report` a line to stdout.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from wave_code.net.proxies import full_address, proxy_fault


class Order(Struct, frozen=True):
    repo: str  # empty for a file on this machine
    file: str
    key: str
    context: int


class Report(Struct, frozen=True):
    kind: Literal["progress", "ready", "failed"]
    text: str


def spell_out_proxies() -> None:
    """The hub's library reads these variables itself, and knows fewer of their forms."""
    for name, value in os.environ.items():
        if name.lower() in ("https_proxy", "http_proxy", "all_proxy") and value.strip():
            os.environ[name] = proxy = full_address(value.strip())
            if fault := proxy_fault(proxy):
                raise ValueError(fault)


def download(order: Order, say: Callable[[str], None]) -> str:
    import huggingface_hub.utils

    hub: Any = huggingface_hub
    if isinstance(cached := hub.try_to_load_from_cache(order.repo, order.file), str):
        return cached
    spell_out_proxies()
    size = hub.hf_hub_download(order.repo, order.file, dry_run=True).file_size
    shown = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
    say(f"Downloading {order.file} ({shown}) from {order.repo}. This is done only once.")
    tenths, said = 0, time.monotonic()

    def update(bar: Any, count: int = 1) -> None:
        nonlocal tenths, said
        bar.received += count
        share = bar.received / max(size, 1)
        if int(share * 10) > tenths or time.monotonic() - said > 60:
            tenths, said = int(share * 10), time.monotonic()
            say(f"Downloaded {share:.0%} of {shown}.")

    progress = type("Progress", (hub.utils.tqdm,), {"update": update, "received": 0})
    return str(hub.hf_hub_download(order.repo, order.file, tqdm_class=progress))


def serve(path: str, order: Order) -> Any:
    with open(path, "rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is not a GGUF file.")
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.n_ctx, params.n_parallel = path, order.context, 1
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [order.key]
    params.use_jinja, params.ui, params.endpoint_slots = True, False, False
    params.cache_ram_mib, params.verbosity = 1024, 1  # errors only
    return xllamacpp.Server(params)


def main() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    reports = os.dup(1)
    os.dup2(2, 1)  # whatever the libraries print stays out of the reports

    def report(kind: Literal["progress", "ready", "failed"], text: str) -> None:
        os.write(reports, msgspec.json.encode(Report(kind, text[:2000])) + b"\n")

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    watcher = threading.Thread(target=end_with_parent)
    watcher.start()
    try:
        path = download(order, lambda text: report("progress", text)) if order.repo else order.file
    except Exception as error:
        # The library blames the connection for whatever happened, and keeps the truth as the cause.
        reason = " ".join(str(error.__cause__ or error).split()) or str(error)
        report("failed", f"Could not download {order.file} (HF_ENDPOINT names a mirror): {reason}")
        return
    report("progress", f"Loading {os.path.basename(order.file)}.")
    try:
        server = serve(path, order)
    except Exception as error:
        report("failed", str(error))
        return
    report("ready", server.listening_address)
    watcher.join()


if __name__ == "__main__":
    main()
