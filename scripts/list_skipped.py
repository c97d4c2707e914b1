"""Says why tests were skipped, which CTest's own summary leaves out. Its argument is CTest's JUnit file."""

import re
import sys
from collections import Counter
from xml.etree import ElementTree


def main() -> None:
    reasons: Counter[str] = Counter()
    for case in ElementTree.parse(sys.argv[1]).iter("testcase"):
        if case.find("skipped") is not None:
            reason = re.search(r": Skipped\n(.+)", case.findtext("system-out", ""))
            reasons[reason[1] if reason else "no reason was given"] += 1
    for text, count in reasons.most_common():
        print(f"{count} skipped: {text}")


if __name__ == "__main__":
    main()
