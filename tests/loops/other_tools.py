"""A second set of rewordings, with tools and words that no list of ours has."""

import json

from loopguard.steps import Step, UserMessage
from tests.loops.threads import NAMES, action, call, each, shell, some_number, some_uuid

ASKS = [
    f"{a} {b}"
    for a in ("invoice export", "download bills", "billing csv", "get receipts")
    for b in ("how to", "api", "admin console")
]

LOOPS = {
    "empty ripgrep": each(14, lambda i: call("code_scan", {"re": "FOO", "in": "lib"}, "0 hits")),
    "same forecast": each(
        14, lambda i: call("meteo", {"ville": "Lyon"}, "12°C, nuageux", text=f"Vérifions {i}")
    ),
    "cloud refusal": each(
        14,
        lambda i: call(
            "put_object",
            {"b": "x"},
            f"<Code>AccessDenied</Code><HostId>{some_uuid(i)[:8].upper()}Zq{i}k9</HostId>",
        ),
    ),
    "mail date in a refusal": each(
        14, lambda i: call("mail", {"to": "a"}, f"550 rejected on Mon, 9 Mar 2026 10:{10 + i} GMT")
    ),
    "go tests": each(
        14,
        lambda i: shell(
            "go test ./...", f"--- FAIL: TestA (0.{i}2s)\ngoroutine {i + 5}\nFAIL\tpkg\t1.{i}s"
        ),
    ),
    "jest with a seed": each(
        14, lambda i: shell("npx jest", f"Tests: 1 failed\nSeed: {some_number(i)}\nTime: 2.{i} s")
    ),
    "changing title": each(
        14, lambda i: call("terminal", {"line": "cat .env", "title": f"Try {NAMES[i]}"}, "A=1")
    ),
    "changing patience": each(
        14, lambda i: call("terminal", {"line": "yarn db", "max_secs": 9 * i}, "error: no script")
    ),
    "start and stop": each(
        9, lambda i: [call("svc", {"do": "up"}, "port taken"), call("svc", {"do": "down"}, "idle")]
    ),
    "round of five": each(25, lambda i: call("goto", {"u": f"/p{i % 5}"}, f"page {i % 5}")),
    "flag flipped": each(
        7,
        lambda i: [
            call("config_set", {"key": "tls", "value": True}, "stored"),
            call("smoke", {}, "handshake broke"),
            call("config_set", {"key": "tls", "value": False}, "stored"),
            call("smoke", {}, "plain text refused"),
        ],
    ),
    "help centre": each(
        12, lambda i: call("ask_wiki", {"text": ASKS[i]}, f"Sorry, we have nothing on '{ASKS[i]}'.")
    ),
    "Italian search": each(12, lambda i: call("cerca", {"testo": ASKS[i]}, "0 risultati")),
    "selectors": each(
        12, lambda i: call("click", {"selector": f"#{NAMES[i]}"}, "Timeout: element not visible")
    ),
    "patches": each(
        12,
        lambda i: call("apply", f"@@ -{i} @@\n-{NAMES[i]}\n+x", "hunk rejected: context differs"),
    ),
    "parallel set": each(
        10,
        lambda i: Step(
            "", tuple(action("price", {"sku": (i + k) % 3}, f"{(i + k) % 3}0") for k in range(3))
        ),
    ),
    "French plan": each(
        12,
        lambda i: [
            UserMessage("Continuez."),
            Step("À faire :\n- Étudier le marché\n- Rédiger le rapport"),
        ],
    ),
    "German monologue": each(12, lambda i: Step("Ich ändere jetzt die Datei" + ".!"[i % 2])),
    "endless queue": each(180, lambda i: call("render", {"n": 2}, '{"stage": "waiting"}')),
    "dead job": [
        shell("sleep 15; deployctl show 4", "rolling out"),
        *each(40, lambda i: shell("sleep 15; deployctl show 4", "rolled back: crashed")),
    ],
}

HEALTHY = {
    "cluster": each(25, lambda i: shell("sleep 10 && kubectl get pod a", "a 0/1 Init:0/1")),
    "hold tool": each(
        16, lambda i: [call("release", {"r": 1}, "rolling out"), call("hold", {"s": 20}, "held")]
    ),
    "transcode": each(35, lambda i: call("video_info", {"v": 1}, "transcoding")),
    "numbered state": each(30, lambda i: call("check_batch", {"b": 1}, '{"code": 202}')),
    "Dutch wait": each(30, lambda i: call("taak", {"n": 1}, "nog niet klaar")),
    "alive": each(
        20, lambda i: call("read_terminal", {"t": 2}, json.dumps({"alive": True, "text": ""}))
    ),
    "empty keys": each(
        20, lambda i: call("send_keys", {"keys": "", "wait_ms": 9000}, "[process active]")
    ),
    "database start": each(12, lambda i: shell("sleep 3; pg_isready", "no response", failed=True)),
    "bytes copied": each(30, lambda i: call("transfer", {}, f"{i * 4096} bytes")),
    "token paging": each(
        25, lambda i: call("feed", {"after": some_uuid(i)}, f"{NAMES[i]} next={some_uuid(i + 1)}")
    ),
    "tagging": each(45, lambda i: call("tag", {"photo": f"{NAMES[i]}.jpg"}, "tagged")),
    "audit by service": each(
        25, lambda i: call("find_usage", {"symbol": "md5", "service": NAMES[i]}, "none found")
    ),
    "audit by query": each(
        14, lambda i: call("search", {"query": f"repo:{NAMES[i]} log4j"}, "0 results")
    ),
    "moderation": each(
        20, lambda i: [call("pop", {}, f"{NAMES[i]} wrote hello"), call("approve", {}, "1")]
    ),
    "reread after a summary": [
        *each(8, lambda i: call("view", {"f": NAMES[i]}, NAMES[i] * 9)),
        UserMessage("[Earlier messages were condensed.]"),
        *each(8, lambda i: call("view", {"f": NAMES[i]}, NAMES[i] * 9)),
    ],
    "fix and test": each(
        8,
        lambda i: [
            call("alter", {"f": "a.rs", "from": NAMES[i], "to": NAMES[i + 1]}, "changed"),
            shell("cargo test", "test total ... FAILED", failed=True),
        ],
    ),
    "checklist": each(
        12,
        lambda i: [
            call("plan", {"steps": [[name, k < i] for k, name in enumerate(NAMES[:12])]}, "Got it"),
            shell(f"mv {NAMES[i]}.js {NAMES[i]}.ts", ""),
        ],
    ),
    "price check": each(
        9,
        lambda i: [
            UserMessage("et maintenant ?"),
            call("cours", {"s": "X"}, "41"),
            Step("41 euros."),
        ],
    ),
    "busy server": [*each(4, lambda i: call("get", {}, "503 busy")), call("get", {}, "rows")],
    "sentiment": each(
        40, lambda i: call("classify", {"text": f"The {NAMES[i]} hotel was lovely"}, "positive")
    ),
}
