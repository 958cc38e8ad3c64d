"""Loops and healthy runs in many tools' words. The detectors were developed against these."""

import json

from loopguard.steps import Step, UserMessage
from tests.loops.threads import NAMES, action, call, each, shell, some_number, some_uuid

PLAN = "1. Survey the rival products\n2. Draft the pricing page\n3. Review the draft with sales"
QUESTIONS = [
    f"{a} {b}"
    for a in ("parental leave", "time off for parents", "new baby absence", "paternity")
    for b in ("policy", "rules for contractors", "form")
]

LOOPS = {
    "a lookup with a new reference number each time": each(
        12, lambda i: call("charge", {"card": "c1"}, f"Declined: error, ref {some_number(i)}")
    ),
    "a German refusal with a new id": each(
        12, lambda i: call("hochladen", {"datei": "a.pdf"}, f"Zugriff verweigert ({some_uuid(i)})")
    ),
    "a good answer with a new id and latency": each(
        12,
        lambda i: call(
            "fx", {"pair": "EURUSD"}, json.dumps({"rate": 1.1, "rid": some_uuid(i), "took": i + 7})
        ),
    ),
    "narration under an unknown key": each(
        12,
        lambda i: call(
            "run",
            {"cmd": "cat a.toml", "blurb": f"Look at the {NAMES[i]} settings"},
            "[server]\nport = 9000",
        ),
    ),
    "a rising limit under an unknown key": each(
        12, lambda i: call("run", {"cmd": "make db", "budget": 30 + i}, "make: *** No rule. Stop.")
    ),
    "reworded searches in Polish": each(
        12, lambda i: call("szukaj", {"fraza": QUESTIONS[i]}, f"Brak wyników dla {QUESTIONS[i]}")
    ),
    "reworded searches with an empty list": each(
        12, lambda i: call("kb", {"q": QUESTIONS[i]}, '{"hits": [], "total": 0}')
    ),
    "reworded searches with the same useless page": each(
        12, lambda i: call("web_search", {"query": QUESTIONS[i]}, "1. Staff portal: sign in")
    ),
    "guessed edits that do not apply": each(
        12,
        lambda i: call(
            "swap_text",
            {"doc": "a.html", "find": f"<h1>{NAMES[i]}</h1>", "put": "<h1>Shop</h1>"},
            "The snippet does not appear in the document.",
        ),
    ),
    "guessed passwords": each(
        12, lambda i: call("login", {"user": "ops", "pw": NAMES[i]}, "Access denied")
    ),
    "guessed paths": each(
        12, lambda i: shell(f"cat conf/{NAMES[i]}.yml", f"cat: conf/{NAMES[i]}.yml: No such file")
    ),
    "an edit and its undoing under other keys": each(
        6,
        lambda i: [
            call("modifier", {"f": "a.py", "de": "x = 1", "vers": "x = 2"}, "fait"),
            shell("make test", "expected 1", failed=True),
            call("modifier", {"f": "a.py", "de": "x = 2", "vers": "x = 1"}, "fait"),
            shell("make test", "expected 2", failed=True),
        ],
    ),
    "two versions of a whole file": each(
        12,
        lambda i: [
            call("write_file", {"path": "a.py", "content": f"x = {i % 2}\n" * 60}, "Written"),
            shell("pytest", f"FAILED test_{i % 2} in 0.{i}1s"),
        ],
    ),
    "a round of eleven": each(44, lambda i: call("open", {"page": NAMES[i % 11]}, NAMES[i % 11])),
    "polling a job that was cancelled": [
        call("job", {"id": 7}, "phase: queued"),
        *each(12, lambda i: [call("pause", {"s": 9}, "ok"), call("job", {"id": 7}, "cancelled")]),
    ],
    "polling a job that ended in unknown words": [
        shell("sleep 9; job 7", "arbeitet"),
        *each(40, lambda i: shell("sleep 9; job 7", "kaputt")),
    ],
    "a wait with a counter that never ends": each(
        150, lambda i: call("export", {"id": 3}, f"queued (attempt {i})")
    ),
    "a nudge after every result": each(
        12, lambda i: [shell("ls", "a.py"), UserMessage("Decide on the next command.")]
    ),
    "a plan renumbered and reordered": each(
        12,
        lambda i: [
            UserMessage("Go on."),
            Step(
                f"Round {i}:\n"
                + "\n".join(f"{3 * i + k}. Study {NAMES[(i + k) % 3]} in depth" for k in range(3))
            ),
        ],
    ),
    "an announcement in three wordings": each(
        12,
        lambda i: Step(
            ("Next I will", "Now I will", "I will now")[i % 3]
            + " bump the version in the manifest."
        ),
    ),
    "a task list that is fed back": [
        Step(PLAN, prompt="Objective: launch. Write tasks."),
        *each(10, lambda i: Step(PLAN, prompt=f"Result {i}. Open:\n{PLAN}\nWhat now?")),
    ],
    "a task list between fresh results": each(
        8,
        lambda i: [
            Step(f"I looked into {NAMES[i]}.", prompt=f"Do this task, round {i}."),
            Step(PLAN, prompt=f"Objective: launch. Last result: {NAMES[i]}. Create new tasks."),
        ],
    ),
}

HEALTHY = {
    "a wait in Spanish": each(30, lambda i: call("tarea", {"n": 1}, "en proceso")),
    "a wait in Japanese": each(30, lambda i: call("job", {"n": 1}, "処理中です")),
    "a long status document": each(
        30,
        lambda i: call("get_run", {"id": 1}, json.dumps({"status": "queued", "log": "x " * 900})),
    ),
    "a Codex command that is still running": each(
        30,
        lambda i: call(
            "wait", {"cell_id": 1}, f"Script running with cell ID 1\nWall time 10.{i} seconds"
        ),
    ),
    "a status and a log in turn": each(
        20, lambda i: [call("ci", {"n": 1}, "in progress"), shell("cat build.log", "step 3 of 9")]
    ),
    "sleeps that grow": each(15, lambda i: shell(f"sleep {i + 1}; curl db", "Couldn't connect")),
    "slow polls in unknown words": each(30, lambda i: call("f", {}, "qwerty", seconds=300)),
    "a countdown": each(30, lambda i: call("copy", {}, f"ETA {90 - i}s")),
    "pausing many campaigns": each(120, lambda i: call("pause_ads", {"id": i}, "ok")),
    "approving many requests": each(
        30, lambda i: call("decide", {"request_id": i, "verdict": "yes"}, "ok")
    ),
    "a counter": each(50, lambda i: call("next", {}, str(i))),
    "a check that is clean for each package": each(
        40, lambda i: shell(f"grep -r oldlog {NAMES[i]}", "", failed=True)
    ),
    "a screening of customers": each(
        40, lambda i: call("search_sanctions", {"name": f"{NAMES[i]} Ltd"}, "No matches")
    ),
    "a linter with one answer": each(
        40, lambda i: call("lint", {"target": NAMES[i]}, "0 errors, 0 warnings")
    ),
    "inserts through a query tool": each(
        40, lambda i: call("db", {"query": f"INSERT INTO t VALUES ('{NAMES[i]}')"}, "[]")
    ),
    "tasks that differ only in their description": each(
        40, lambda i: call("add_task", {"list": "a", "description": f"Call {NAMES[i]}"}, "ok")
    ),
    "many edits to one file": each(
        40,
        lambda i: call(
            "Edit",
            {"file_path": "errors.py", "old_string": NAMES[i], "new_string": NAMES[i].upper()},
            "The file errors.py has been updated successfully.",
        ),
    ),
    "a queue of error reports": each(
        20,
        lambda i: [
            call("take", {}, f"Error report from {NAMES[i]}"),
            call("label", {"as": "bug"}, "ok"),
            call("close", {}, "ok"),
        ],
    ),
    "two checks after each edit": each(
        9,
        lambda i: [
            shell(f"python fix_{NAMES[i]}.py", f"rewrote {NAMES[i]}"),
            shell("make", "error: undefined symbol", failed=True),
            shell("make test", "error: nothing built", failed=True),
        ],
    ),
    "an edit and the test in one turn": each(
        12,
        lambda i: Step(
            "",
            (
                action("edit", {"path": "a", "old": NAMES[i], "new": NAMES[i + 1]}, "ok"),
                action("bash", {"command": "pytest"}, "1 failed", failed=True),
            ),
        ),
    ),
    "the same words from a person": each(
        12,
        lambda i: [UserMessage("again"), shell("curl db", "Error: refused"), Step("Still down.")],
    ),
    "a canned reply to new messages": each(
        20, lambda i: [UserMessage(f"<q>Where is order {i}?</q>"), Step(PLAN)]
    ),
    "a plan that is worked through": each(
        12,
        lambda i: [
            UserMessage("Go on."),
            Step("\n".join(f"- [{'x' if k < i else ' '}] Port {NAMES[k]}" for k in range(12))),
        ],
    ),
    "a story in parts": each(
        20,
        lambda i: [UserMessage("continue"), Step(f"Then the knight rode to {NAMES[i]} and slept.")],
    ),
    "a batch with one long answer": each(
        30, lambda i: Step(PLAN, prompt=f"Suggest what to do about ticket {i}.")
    ),
    "a batch whose template holds the answer": each(
        30, lambda i: Step(PLAN, prompt=f"If unsure, reply:\n{PLAN}\nTicket: {NAMES[i]}")
    ),
    "one request sampled many times": each(
        30, lambda i: Step(PLAN, prompt=f"Objective: launch. Improve this task list:\n{PLAN}")
    ),
    "a task list that advances": each(
        20,
        lambda i: Step(
            "\n".join(f"{k + 1}. Study {NAMES[i + k]}" for k in range(10)),
            prompt=f"Objective: survey. Done: Study {NAMES[i]}. Write the new task list.",
        ),
    ),
}

# These may draw a note, since nothing in them shows that they are healthy.
DOUBTFUL = {
    "a wait in unknown words": each(40, lambda i: call("oven", {"n": 1}, '{"state": "baking"}')),
    "a wait that only the tool's name shows": each(11, lambda i: call("poll_x", {}, "n/a")),
    "a wait that only the task shows": [
        UserMessage("Wait until the index is rebuilt."),
        *each(40, lambda i: call("index", {}, "amber")),
    ],
    "a wait that only the model's remark shows": each(
        40, lambda i: call("index", {}, "amber", text="Not ready, so I'll keep waiting.")
    ),
    "a log that stays quiet": each(40, lambda i: shell("tail -5 build.log", "linking")),
    "a wait for a file": each(30, lambda i: shell("sleep 5; ls out", "ls: No such file")),
    "a queue that shows only ids": each(40, lambda i: call("work", {}, f"job {some_uuid(i)}")),
    "links that are all dead": each(
        40, lambda i: call("fetch", {"url": f"https://{NAMES[i]}.test/"}, "404 Not Found")
    ),
    "programs that are not installed": each(
        12, lambda i: shell(f"pip show {NAMES[i]}", f"Package(s) not found: {NAMES[i]}")
    ),
    "names that are no longer used": each(
        15, lambda i: call("grep", {"pattern": NAMES[i], "path": "src"}, "No matches found")
    ),
    "a rate limit that lifts": each(8, lambda i: call("get", {}, "429: retry in 2s")),
}
