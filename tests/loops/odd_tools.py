"""A third set of rewordings, written to get past what the second one taught."""

import json

from loopguard.steps import Step, UserMessage
from tests.loops.threads import NAMES, action, call, each, shell, some_number, some_uuid

ASKS = [
    f"{a} {b}"
    for a in ("vegan catering", "plant based lunch", "meat free buffet", "dairy free platter")
    for b in ("suppliers", "near the office", "price list")
]

LOOPS = {
    "symbol lookup": each(14, lambda i: call("where_defined", {"sym": "Foo"}, "(nothing)")),
    "timetable": each(14, lambda i: call("trains", {"from": "Bern", "to": "Chur"}, "08:02, 09:02")),
    "quota": each(
        14,
        lambda i: call(
            "provision",
            {"size": "m"},
            f"QuotaExceeded [op {some_number(i)}] 09/03/2026 10:{10 + i}",
        ),
    ),
    "maven": each(
        14, lambda i: shell("mvn verify", f"BUILD FAILURE\nTotal time: 4.{i} s\nMemory: {40 + i}M")
    ),
    "goal text": each(
        14,
        lambda i: call(
            "sh", {"input": "cat Makefile", "goal": f"Recheck for {NAMES[i]}"}, "all:\n\tcc a.c"
        ),
    ),
    "time limit": each(
        14, lambda i: call("sh", {"input": "rake db", "limit": 10 + i}, "Don't know how to build")
    ),
    "nested keys": each(
        14, lambda i: call("crm", ('{"w":{"a":1,"b":2}}', '{"w": {"b":2, "a":1}}')[i % 2], "Ada L.")
    ),
    "tabs": each(14, lambda i: shell("du" + " " * (i % 3 + 1) + "-sh\tdata", "4.0K data")),
    "log in and out": each(
        9, lambda i: [call("signin", {}, "session exists"), call("signout", {}, "no session")]
    ),
    "round of nine": each(
        36, lambda i: call("doc", {"s": NAMES[i % 9]}, f"See {NAMES[i % 9 + 1]}")
    ),
    "pin and unpin": each(
        6,
        lambda i: [
            shell("sed -i s/1.2/2.0/ req.txt", ""),
            shell("tox", "ImportError: six"),
            shell("sed -i s/2.0/1.2/ req.txt", ""),
            shell("tox", "TypeError: bad arg"),
        ],
    ),
    "catalogue": each(
        12, lambda i: call("vendors", {"about": ASKS[i]}, '{"count": 0, "rows": []}')
    ),
    "Swedish search": each(12, lambda i: call("sok", {"fraga": ASKS[i]}, "Inga träffar")),
    "columns": each(
        12,
        lambda i: call(
            "warehouse", {"sql": f"SELECT {NAMES[i]} FROM sales"}, "relation sales is absent"
        ),
    ),
    "anchors": each(
        12,
        lambda i: call(
            "str_sub",
            {"file": "a.css", "target": f"{NAMES[i]} {{", "with": "x {"},
            "0 replacements",
        ),
    ),
    "pair of quotes": each(
        10,
        lambda i: Step(
            "", tuple(action("quote", {"c": c}, f"{c}: 9") for c in "ab"[:: i % 2 or -1])
        ),
    ),
    "prose plan": each(
        12,
        lambda i: [
            UserMessage("Proceed."),
            Step(
                "First we gather the sales figures, then we chart them, and last we mail the team."
            ),
        ],
    ),
    "apology": each(
        12, lambda i: Step("Sorry about that. Running the migration now" + "." * (i % 3))
    ),
    "stuck import": each(160, lambda i: call("import_info", {"ref": "i-9"}, "awaiting a worker")),
    "failed training": [
        call("train_info", {"run": 5}, "epoch running"),
        *each(
            20,
            lambda i: [
                call("rest", {"minutes": 1}, "rested"),
                call("train_info", {"run": 5}, "diverged; out of memory"),
            ],
        ),
    ],
}

HEALTHY = {
    "stack": each(20, lambda i: shell("sleep 20; stackctl describe web", "UPDATE_ROLLING")),
    "doze": each(
        15,
        lambda i: [call("dns", {"zone": "a.test"}, "propagating"), call("doze", {"for": 30}, "")],
    ),
    "ticket": each(
        32, lambda i: call("approval", {"ticket": "T-88"}, "with the reviewer", seconds=60)
    ),
    "named job": [
        call("reindex", {"index": "shop"}, "Reindex accepted"),
        *each(30, lambda i: call("describe_index", {"index": "shop"}, "yellow")),
    ],
    "Swedish wait": each(30, lambda i: call("jobb", {"nr": 12}, "pågår")),
    "terminal": each(
        15, lambda i: call("term_read", {"term": "t1"}, f"(no new lines) as of 10:00:{10 + i}")
    ),
    "listen": each(
        18, lambda i: call("proc_io", {"pid": 77, "data": "", "ms": 5000}, f"idle {i}.1s, alive")
    ),
    "port": each(12, lambda i: shell("sleep 2 && nc -z db 5432", "Exit code 1", failed=True)),
    "rows": each(25, lambda i: call("backfill", {}, json.dumps({"rows": i * 500, "of": 20000}))),
    "hex cursor": each(
        25, lambda i: call("events", {"c": some_uuid(i)[:13]}, json.dumps([some_uuid(i + 50)]))
    ),
    "next slide": each(20, lambda i: call("advance", {}, f"Slide {i}")),
    "archive": each(
        45, lambda i: call("archive", {"thread": some_uuid(i)}, "Moved to the archive")
    ),
    "licences": each(25, lambda i: shell(f"rg GPL vendor/{NAMES[i]} || echo clean", "clean")),
    "scanner": each(
        25, lambda i: call("scan_image", {"image": f"{NAMES[i]}:1"}, "No vulnerabilities found")
    ),
    "inbox": each(
        20, lambda i: [call("top", {}, f"Failed payment from {NAMES[i]}"), call("dismiss", {}, "")]
    ),
    "twelve pings": [Step("", (action("ping", {}, "pong"),) * 12), Step("All answered.")],
    "tuning": each(
        9,
        lambda i: [
            call("cell", {"n": 3, "source": f"lr = 0.{i + 1}"}, "cell 3 is now current"),
            call("evaluate", {}, "AssertionError: accuracy too low"),
        ],
    ),
    "board": each(
        12,
        lambda i: [
            call(
                "board", {"doing": NAMES[i], "left": NAMES[i + 1 : 12]}, "Board refreshed for all"
            ),
            call("translate", {"page": NAMES[i]}, "ok"),
        ],
    ),
    "is it up": each(
        8,
        lambda i: [
            UserMessage("Could you look at the queue depth once more for me?"),
            call("depth", {}, "7"),
            Step("It is 7."),
        ],
    ),
    "locked": [*each(4, lambda i: call("save", {}, "database is locked")), call("save", {}, "ok")],
}
