"""Reads a rendered page with RapidOCR, as it is and with Baton at the head of its list of providers.

It fails unless both read the same text, and prints the median time of each. It needs rapidocr with its dependencies.
"""

import argparse
import statistics
import sys
import time
from unittest import mock

import numpy as np
import samples
from baton import onnxruntime_ep
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR
from rapidocr.inference_engine.onnxruntime.provider_config import ProviderConfig


def page(lines: int) -> samples.Array:
    image = Image.new("RGB", (960, 736), "white")
    for line in range(lines):
        text = " ".join(samples.WORDS[8 * line : 8 * line + 3 + line % 6])
        ImageDraw.Draw(image).text((30, 30 + 55 * line), text, "black", ImageFont.load_default(28))
    return np.asarray(image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=5)
    flags = parser.parse_args()

    settings = {"EngineConfig.onnxruntime.intra_op_num_threads": flags.threads, "Global.log_level": "error"}
    readers = {"ONNX Runtime": RapidOCR(params=settings)}
    with mock.patch.object(ProviderConfig, "get_ep_list", return_value=[onnxruntime_ep.register()]):
        readers["Baton"] = RapidOCR(params=settings)
        image = page(12)
        texts = {"Baton": readers["Baton"](image).txts}
    texts["ONNX Runtime"] = readers["ONNX Runtime"](image).txts
    for stage in (readers["Baton"].text_det, readers["Baton"].text_cls, readers["Baton"].text_rec):
        if stage.session.session.get_providers()[0] != onnxruntime_ep.get_ep_name():
            sys.exit("a session went on without Baton")
    if not texts["Baton"] or texts["Baton"] != texts["ONNX Runtime"]:
        sys.exit(f"the texts differ: {texts}")

    times: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(flags.turns):
        for name, read in readers.items():
            start = time.perf_counter()
            read(image)
            times[name].append(time.perf_counter() - start)
    print(f"Both read the same {len(texts['Baton'])} lines.")
    for name, seconds in times.items():
        print(f"{name}: {statistics.median(seconds) * 1e3:.0f} ms a page")


if __name__ == "__main__":
    main()
