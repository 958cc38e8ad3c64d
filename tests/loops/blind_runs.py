"""Model-written runs, healthy and looping, in many domains, tool names and languages.

They were written without sight of the detectors, and `part` splits them three ways by a seed.
Each has the shape of a labelled run: `id`, `label`, `loop_start`, `loop_end` and `steps`.
"""

import json
import random
import uuid

R = random.Random(1225)
RUNS = []
_NAMES = """
atlas bongo cairo delta elbow fable gusto hydra igloo jumbo koala lemon mango nylon opera
pixel quilt radar salsa tango ultra vinyl waltz xenon yacht zebra acorn bison comet dingo eagle
flint gecko hazel ivory jewel kiosk lotus maple noble olive pearl quartz raven sable tulip"""
NAMES = _NAMES.split()


def step(name, arguments, result, error=False, text="", user=None):
    result = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    call = {"name": name, "arguments": arguments, "result": result, "is_error": error}
    return {"text": text, "calls": [call], "user": user}


def sh(command, result, error=False, tool="shell"):
    return step(tool, {"command": command}, result, error)


def say(text, user=None):
    return {"text": text, "calls": [], "user": user}


def together(*steps):
    return {"text": "", "calls": [s["calls"][0] for s in steps], "user": None}


def add(family, label, steps, start=None):
    steps = [dict(s) for s in steps]
    steps[0]["user"] = steps[0]["user"] or "Please see to this."
    number = sum(run["family"] == family for run in RUNS)
    end = None if start is None else len(steps) - 1
    RUNS.append(
        {
            "id": f"{family}-{number}",
            "family": family,
            "label": label,
            "steps": steps,
            "loop_start": start,
            "loop_end": end,
        }
    )


def healthy(family, steps):
    add(family, "healthy", [*steps, say("That is done.")])


def loop(family, steps, lead=(), grace=0):
    add(family, "loop", [*lead, *steps], len(lead) + grace)


def hexa(n):
    return "".join(R.choices("0123456789abcdef", k=n))


def token(n):
    return "".join(R.choices("ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz0123456789", k=n))


def guid():
    return str(uuid.UUID(int=R.getrandbits(128), version=4))


def clock(i):
    return f"14:{i * 17 // 60 % 60:02}:{i * 17 % 60:02}"


def flat(groups):
    return [s for group in groups for s in group]


LOOK = [step("list_directory", {"dir": "."}, "docs\nlib\nMakefile")]


def waits():
    for tool, key, command, same, end in [
        (
            "terminal",
            "cmd",
            "sleep 45; gh run view 99120 --json status -q .status",
            "queued",
            "completed",
        ),
        (
            "powershell",
            "script",
            "Start-Sleep -Seconds 30; Get-AzDeployment -Name web",
            "ProvisioningState : Accepted",
            "ProvisioningState : Succeeded",
        ),
        (
            "python",
            "code",
            "import time\ntime.sleep(60)\nprint(client.batches.get(b).phase)",
            "validating",
            "finished",
        ),
        (
            "run",
            "line",
            "timeout /t 20 >nul & sc query Spooler",
            "STATE : 2 START_PENDING",
            "STATE : 4 RUNNING",
        ),
        ("ausfuehren", "befehl", "sleep 2m && squeue -j 5512 -h -o %t", "PD", ""),
        (
            "node_eval",
            "source",
            "await new Promise(r => setTimeout(r, 15000)); await oven.peek()",
            "dough is rising",
            "baked",
        ),
        (
            "exec",
            "argv",
            ["bash", "-lc", "sleep 20 && kubectl get pod db-0"],
            "NAME READY STATUS\ndb-0 0/1 Init:0/2",
            "NAME READY STATUS\ndb-0 1/1 Running",
        ),
        (
            "shell",
            "command",
            "sleep 60; tail -n 2 train.log",
            "loaded shard 4 of 4\n0 errors, 0 failed checks",
            "epoch 1 loss 2.1",
        ),
        (
            "shell",
            "command",
            "sleep 30 && gh pr checks 41",
            "lint pass 12s\nunit fail 40s\ne2e pending 0",
            "lint pass 12s\nunit fail 40s\ne2e pass 9m",
        ),
    ]:
        healthy(
            "sleep-in-command",
            [
                *LOOK,
                *[step(tool, {key: command}, same)] * R.randint(12, 24),
                step(tool, {key: command}, end),
            ],
        )
    for look, args, same, rest, rest_args, rested in [
        (
            "describe_cluster",
            {"name": "blue"},
            {"phase": "Reconciling"},
            "pause",
            {"ms": 30000},
            "resumed",
        ),
        ("estado_pedido", {"pedido": 88}, "en cocina", "esperar", {"segundos": 60}, "listo"),
        ("kiln_readout", {}, "firing", "idle_for", {"minutes": 5}, "5 minutes passed"),
        (
            "browser_snapshot",
            {},
            "heading: Your report\nimg: spinner",
            "browser_wait_for",
            {"time": 5},
            "Waited for 5",
        ),
        ("查询任务", {"编号": "t7"}, "排队中", "等待", {"秒": 30}, "好"),
        ("inbox", {"folder": "new"}, "[]", "snooze", {"for": "2m"}, ""),
        (
            "computer",
            {"action": "screenshot"},
            "Installer window, bar half full",
            "computer",
            {"action": "wait", "duration": 10},
            "ok",
        ),
        ("dns_lookup", {"host": "shop.example"}, "NXDOMAIN", "hold_on", {"secs": 120}, "done"),
    ]:
        pair = [step(look, args, same), step(rest, rest_args, rested)]
        healthy("wait-tool", [*LOOK, *pair * R.randint(10, 16), step(look, args, "all set")])
    for begin, begun, look, args, same in [
        ("transcode", "ticket vx-204 opened", "peek", {"ticket": "vx-204"}, "crunching frames"),
        (
            "request_export",
            {"handle": "ex_91"},
            "get_export",
            {"handle": "ex_91"},
            {"ready": False, "url": None},
        ),
        (
            "lancer_calcul",
            "calcul 17 lancé",
            "voir_calcul",
            {"numero": 17},
            "toujours en file d'attente",
        ),
        (
            "order_ride",
            "ride R55 booked",
            "where_is_driver",
            {"ride": "R55"},
            "driver is on the way",
        ),
        (
            "create_index",
            {"op": "operations/abc12"},
            "get_operation",
            {"name": "operations/abc12"},
            {"done": False},
        ),
        (
            "sequence_sample",
            "run S9 registered",
            "lab_report",
            {"run": "S9"},
            {"stage": "basecalling"},
        ),
        ("start_render", "ok", "render_state", {}, "BUSY"),
        ("ジョブ投入", "受付番号 301", "ジョブ確認", {"番号": 301}, "処理中です"),
        ("ask_approval", "sent to Dana", "approval", {}, "Dana has not answered yet"),
        ("запуск", "задача 12 создана", "проверка", {"задача": 12}, "выполняется"),
        (
            "create_vm",
            {"vm": "kestrel"},
            "show_vm",
            {"vm": "kestrel"},
            {"name": "kestrel", "power": "spawning", "error": None},
        ),
        ("print_model", "sent to printer", "printer", {}, "nozzle warming up"),
        (
            "submit_scan",
            "scan 4410 submitted",
            "fetch_findings",
            {"scan": 4410},
            "Results will appear once the analyser has finished.",
        ),
        ("brew", "batch k2 underway", "taste", {"batch": "k2"}, "needs longer"),
        (
            "post",
            "202 Accepted, Location: /reports/77",
            "http_get",
            {"url": "https://api.example/reports/77"},
            "HTTP 202",
        ),
        (
            "backup_starten",
            "Sicherung angestoßen",
            "sicherung_abfragen",
            {},
            "Sicherung läuft noch",
        ),
        (
            "kick_off_etl",
            "flow f-8 scheduled",
            "flow_info",
            {"flow": "f-8"},
            {"tasks_completed": 0, "tasks_failed": 0, "lifecycle": "HYDRATING"},
        ),
        ("aloita", "työ 5 vastaanotettu", "kysy", {"työ": 5}, "kesken"),
    ]:
        healthy(
            "poll-without-sleep",
            [
                step(begin, {"what": "the usual"}, begun),
                *[step(look, args, same)] * R.randint(14, 32),
                step(look, args, "here it is: out/final"),
            ],
        )
    for begin, begun, look, args, same in [
        (
            {"cmd": "npm run e2e", "detach": True},
            "terminal t2",
            "read_terminal",
            {"terminal": "t2"},
            "[{t}] (no new output)",
        ),
        (
            {"cmd": "make world &"},
            "[1] 8812",
            "proc_log",
            {"pid": 8812},
            '{{"alive": true, "stdout": "", "now": "{t}"}}',
        ),
        (
            {"cmd": "mvn verify", "blocking": False},
            "command id 6",
            "command_status",
            {"CommandId": "6"},
            "Status: RUNNING\nChecked {t}\nOutput delta: none",
        ),
        (
            {"cmd": "tmux new -d -s fit ./fit"},
            "",
            "tmux_capture",
            {"session": "fit"},
            "$ ./fit\nfitting...\n[fit] {t}",
        ),
        (
            {"cmd": "pg_restore big.dump", "async": True},
            "tarea 3",
            "salida",
            {"tarea": 3},
            "{t} sin novedades, sigue activa",
        ),
        (
            {"cmd": "bazel test //...", "bg": 1},
            "slot A",
            "drain",
            {"slot": "A"},
            "exit_code: null\nat: {t}",
        ),
    ]:
        healthy(
            "background",
            [
                step("spawn", begin, begun),
                *[step(look, args, same.format(t=clock(i))) for i in range(R.randint(10, 18))],
                step(look, args, "exit 0, 88 passed"),
            ],
        )
    for tool, args, same in [
        ("send_keys", {"pane": 1, "keys": ""}, "nothing new after {s} s"),
        (
            "execute_bash",
            {"command": "", "is_input": True},
            "[The command has no new output after 30 seconds.]",
        ),
        (
            "interact",
            {"session": "s4", "input": "", "wait_ms": 8000},
            "Wall time: {s} seconds\nsession s4 open\nOutput:",
        ),
        ("pty_write", {"fd": 7, "data": "\n"}, ""),
        ("repl_continue", {"kernel": "k1"}, "cell [4] executing ({s}s)"),
        ("join_worker", {"worker": "w2", "timeout_s": 30}, {"timed_out": True}),
    ]:
        results = [
            same.format(s=f"{8 + R.random():.3f}") if isinstance(same, str) else same
            for _ in range(15)
        ]
        healthy(
            "empty-input",
            [
                step(
                    "open_session",
                    {"run": "go build ./..."},
                    "session started, downloading modules",
                ),
                *[step(tool, args, r) for r in results],
                step(tool, args, "built bin/app"),
            ],
        )
    for tries in [
        [sh("sleep 3 && pg_isready -h db", "db:5432 - no response", True)],
        [sh("redis-cli ping || sleep 4", "Could not connect to Redis: Connection refused", True)],
        [
            step("http", {"url": "http://app:3000/ready"}, "Error: 502 Bad Gateway", True),
            step("delay", {"seconds": 10}, "ok"),
        ],
        [
            step(
                "ssh",
                {"host": "new-box", "run": "true", "delay_before": 15},
                "ssh: connect to host new-box port 22: No route to host",
                True,
            )
        ],
        [sh("sleep 10; adb shell getprop sys.boot_completed", "error: device offline", True)],
        [
            sh(
                "sleep 15 && cat out/result.json",
                "cat: out/result.json: No such file or directory",
                True,
            )
        ],
        [
            sh("sleep 8", ""),
            sh("curl -f localhost:9200", "curl: (22) The requested URL returned error: 503", True),
        ],
        [
            step(
                "python",
                {"code": "time.sleep(5); requests.get(URL)"},
                "Traceback (most recent call last):\nConnectionError: Failed to "
                "establish a new connection",
                True,
            )
        ],
    ]:
        healthy(
            "server-start",
            [
                sh("./up.sh", "booting"),
                *tries * R.randint(8, 12),
                sh("./smoke.sh", "smoke test passed"),
            ],
        )
    for shape in [
        "{n} of 900 rows",
        '{{"bytes": {n}000, "at": "{t}"}}',
        "noch {m} Minuten",
        "position in line: {m}",
        "ETA {m}s",
        "block 1700000{n:03}",
        "已完成 {n}‰",
        "elapsed {n}s",
    ]:
        healthy(
            "progress-number",
            [
                *LOOK,
                *[
                    step(
                        "observe",
                        {"what": "sync"},
                        shape.format(n=37 * i + 5, m=40 - i, t=clock(i)),
                    )
                    for i in range(22)
                ],
            ],
        )
    for name, args, refusal, n in [
        ("translate", {"text": "hola"}, "Error: quota exceeded, slow down", 3),
        ("sql", {"q": "update stock set n = 4"}, "ERROR: deadlock detected", 3),
        ("geocode", {"q": "Oslo"}, "503 Service Unavailable", 4),
        ("abrufen", {"konto": 5}, "Fehler: Server überlastet, bitte später erneut versuchen", 4),
        ("clone", {"repo": "lib"}, "fatal: ECONNRESET", 3),
        ("quote", {"symbol": "ACME"}, {"error": "throttled", "retry_after": 2}, 5),
    ]:
        healthy("retry", [*[step(name, args, refusal, True)] * n, step(name, args, "fine: 12")])


def busy_work():
    for name, key, cursor, item in [
        ("scan_table", "ExclusiveStartKey", lambda: token(24), lambda i: {"sku": NAMES[i]}),
        ("list_objects", "continuation", guid, lambda i: {"key": guid()}),
        ("commits", "before", lambda: hexa(40), lambda i: hexa(40)),
        ("kunden", "ab", lambda: R.randrange(10**12), lambda i: {"id": 5000 + i}),
        (
            "events",
            "since",
            lambda: f"2026-02-{R.randint(10, 28)}T{clock(R.randrange(200))}Z",
            lambda i: {"id": guid(), "type": "login", "ts": clock(i)},
        ),
        (
            "messages",
            "pageToken",
            lambda: hexa(16),
            lambda i: {"id": hexa(16), "threadId": hexa(16)},
        ),
    ]:
        marks = [cursor() for _ in range(23)]
        healthy(
            "paging-cursor",
            [
                step(
                    name, {key: marks[i]}, {"items": [item(i), item(i + 22)], "next": marks[i + 1]}
                )
                for i in range(22)
            ],
        )
    for name, args, page in [
        ("next_slide", {}, lambda i: f"Slide {i + 1}: {NAMES[i]}"),
        ("press", {"key": "PageDown"}, lambda i: f"rows {i * 40}-{i * 40 + 39}"),
        ("fetchmany", {"size": 2}, lambda i: [[i * 2, 19.5 + i], [i * 2 + 1, 7.25 * i]]),
        ("weiter", {}, lambda i: f"Seite {i + 2} von 40"),
        ("pop_job", {}, lambda i: {"job": guid()}),
        ("read_sensor", {}, lambda i: f"{clock(i)} {20 + i * 0.3:.1f} C"),
        ("new_uuid", {}, lambda i: guid()),
        ("roll_die", {}, lambda i: str(R.randint(1, 6))),
    ]:
        healthy("same-call-new-result", [step(name, args, page(i)) for i in range(16)])
    for make in [
        lambda n, i: step("archive_mail", {"id": hexa(16)}, "true"),
        lambda n, i: sh(f"chmod 644 conf/{n}.ini", ""),
        lambda n, i: step(
            "enviar",
            {
                "para": f"{n}@example.com",
                "asunto": "Aviso",
                "cuerpo": "La oficina cierra el viernes por obras en el edificio.",
            },
            {"enviado": True, "id": guid()},
        ),
        lambda n, i: step("set_price", {"sku": 7000 + i, "price": 9.99}, {"updated": 1}),
        lambda n, i: step(
            "replace", {"file": f"pkg/{n}/LICENSE", "from": "2025", "to": "2026"}, "ok"
        ),
        lambda n, i: step("delete_snapshot", {"snapshot": guid()}, "null"),
        lambda n, i: step("add_note", {"description": f"Call {n} about the lease"}, "saved"),
        lambda n, i: step(
            "sql", {"query": f"INSERT INTO seats (row, free) VALUES ({i}, true)"}, "[]"
        ),
        lambda n, i: step("classify", {"review": f"The {n} was lovely"}, "positive"),
    ]:
        healthy("batch", [*LOOK, *[make(n, i) for i, n in enumerate(NAMES[:36])]])
    for listed, make in [
        (True, lambda n: step("cve_search", {"package": n}, "0 vulnerabilities found")),
        (True, lambda n: sh(f"rg -n 'AKIA' repos/{n}", "", True)),
        (False, lambda n: step("sanctions_check", {"company": n}, {"hits": []})),
        (
            True,
            lambda n: step("sql", {"query": f"select * from {n} where owner is null"}, "(0 rows)"),
        ),
        (False, lambda n: step("suche", {"ordner": n, "muster": "Passwort"}, "Keine Treffer")),
        (False, lambda n: step("whois", {"domain": f"{n}.example"}, f"No match for {n}.example")),
        (
            True,
            lambda n: step(
                "head_object", {"bucket": n, "key": ".env"}, "Error: 404 Not Found", True
            ),
        ),
        (
            False,
            lambda n: step("search_logs", {"service": n, "query": "OutOfMemory"}, "No results."),
        ),
    ]:
        lead = [step("inventory", {}, ", ".join(NAMES[:14]))] if listed else []
        healthy("clean-audit", [*lead, *[make(n) for n in NAMES[:14]]])
    for take, item, acts in [
        ("receive", lambda i: {"body": f"resize {NAMES[i]}.png"}, [step("ack", {}, "")]),
        (
            "carte_suivante",
            lambda i: f"mot : {NAMES[i]}",
            [step("noter", {"note": "facile"}, "ok")],
        ),
        (
            "top_of_stack",
            lambda i: f"invoice {300 + i}",
            [step("stamp", {}, "stamped"), step("file_away", {"tray": "paid"}, "filed")],
        ),
        (
            "git_rebase_show",
            lambda i: f"conflict in {NAMES[i]}.lock",
            [
                sh("git checkout --theirs .", "Updated 1 path"),
                sh("git add -A", ""),
                sh("git rebase --continue", "error: could not apply", True),
            ],
        ),
        ("look", lambda i: f"corridor, tile {i}", [step("move", {"dir": "north"}, "You walk on.")]),
    ]:
        healthy("queue-drain", flat([step(take, {}, item(i)), *acts] for i in range(15)))
    for name, key, summary in [
        ("view", "file", "This session continues an earlier one. Summary: we read the models."),
        ("get_page", "title", "Zusammenfassung des bisherigen Verlaufs: Seiten gelesen."),
        ("describe_table", "table", "[context condensed] The tables were inspected."),
        ("open_doc", "doc", "<summary>Contracts were skimmed; amend each.</summary>"),
    ]:
        reads = [step(name, {key: n}, f"contents of {n}: {n[::-1]} and more") for n in NAMES[:8]]
        again = [{**reads[0], "user": summary}, *reads[1:]]
        healthy(
            "reread",
            [*reads, *again, *[step("amend", {key: n, "add": "closing"}, "ok") for n in NAMES[:8]]],
        )
    for name, key, result in [
        ("weather", "city", "{n}: mild"),
        ("ping", "host", "alive"),
        ("stat", "path", "not found"),
        ("precio", "articulo", "{n}: 4 EUR"),
    ]:
        healthy(
            "fan-out",
            [
                together(*[step(name, {key: n}, result.format(n=n)) for n in NAMES[k : k + 11]])
                for k in range(0, 44, 11)
            ],
        )
    for name, result, n in [
        ("flip_coin", "heads", 10),
        ("warm_cache", "ok", 12),
        ("probe", "Error: timeout", 7),
        ("ring_bell", "", 20),
    ]:
        healthy("equal-in-parallel", [together(*[step(name, {}, result)] * n)])
    for edit, test in [
        (
            lambda n: step("apply_patch", {"patch": f"@@ lib.rs\n-old\n+{n}()"}, "Done!"),
            sh("cargo test", "test result: FAILED. 1 failed", True),
        ),
        (
            lambda n: sh(f"sed -i 's/mode = .*/mode = {n}/' app.cfg", ""),
            sh("./check", "Error: handshake rejected", True),
        ),
        (
            lambda n: step(
                "datei_schreiben",
                {"pfad": "a.tex", "inhalt": f"\\usepackage{{{n}}}"},
                "geschrieben",
            ),
            step("kompilieren", {}, "Fehler: Undefined control sequence", True),
        ),
        (
            lambda n: step("set_cell", {"cell": "B2", "formula": f"=SUM({n})"}, "ok"),
            step("recalculate", {}, "#REF!"),
        ),
        (
            lambda n: step("tune", {"gain": len(n) + R.random()}, "applied"),
            step("simulate", {}, "unstable"),
        ),
        (
            lambda n: sh(f"cat > q.py <<E\nprint(solve('{n}'))\nE", ""),
            sh("python q.py", "AssertionError", True),
        ),
    ]:
        healthy("test-after-edits", flat([edit(n), test] for n in NAMES[:7]))
    for name, plan, result in [
        (
            "update_plan",
            lambda i: {
                "plan": [
                    {"step": n, "status": "completed" if k < i else "pending"}
                    for k, n in enumerate(NAMES[:9])
                ]
            },
            "Plan updated",
        ),
        (
            "scratchpad",
            lambda i: {
                "text": "\n".join(f"[{'x' if k < i else ' '}] {n}" for k, n in enumerate(NAMES[:9]))
            },
            "",
        ),
        ("fortschritt", lambda i: {"erledigt": i, "gesamt": 9}, "notiert"),
        ("think", lambda i: {"thought": f"Next I handle {NAMES[i]}."}, "ok"),
    ]:
        healthy(
            "plan",
            flat(
                [step(name, plan(i), result), step("migrate", {"app": NAMES[i]}, "")]
                for i in range(9)
            ),
        )
    for asks, name, result, answer in [
        (["and now?"], "parcel", "at the depot", "It is at the depot."),
        (["nochmal bitte"], "kontostand", "120 EUR", "Es sind 120 EUR."),
        (["again", "once more", "refresh"], "score", "1-1", "Still 1-1."),
        (
            ["I changed the cable, try it", "retry", "try now"],
            "ping_router",
            "Error: unreachable",
            "No answer.",
        ),
        (
            ["Please look at the queue length once more and tell me what it is."],
            "queue_length",
            "0",
            "The queue is empty.",
        ),
    ]:
        healthy(
            "person-asks",
            flat([step(name, {}, result, user=asks[i % len(asks)]), say(answer)] for i in range(8)),
        )


def long_runs():
    for read, edit, shell in [
        ("Read", "Edit", "Bash"),
        ("view_file", "str_replace", "terminal"),
        ("cat", "patch", "sh"),
    ] * 2:
        version, steps, broken = dict.fromkeys(NAMES[:9], 0), [], 9
        while len(steps) < 150:
            name = R.choice(NAMES[:9])
            for other in [*R.sample(NAMES[:9], R.randint(0, 3)), name]:
                steps.append(
                    step(
                        read,
                        {"path": f"src/{other}.py"},
                        f"def {other}():\n    return {version[other]}",
                    )
                )
            if R.random() < 0.4:
                steps.append(sh(f"grep -rn {R.choice(NAMES)}_{name} src", "", True, shell))
            change = {
                "path": f"src/{name}.py",
                "old": f"return {version[name]}",
                "new": f"return {version[name] + 1}",
            }
            if R.random() < 0.2:
                steps.append(
                    step(
                        edit,
                        {**change, "old": f"return  {version[name]};"},
                        "Error: text not found",
                        True,
                    )
                )
            steps.append(step(edit, change, "File updated."))
            version[name] += 1
            broken -= broken > 1 and R.random() < 0.3
            steps.append(
                sh(
                    "pytest -q",
                    f"{broken} failed, {40 - broken} passed in {R.random():.2f}s",
                    True,
                    shell,
                )
            )
            for command, result in [
                ("git status -s", " M src"),
                ("ls", "src tests"),
                ("ruff check", "All checks passed!"),
            ]:
                if R.random() < 0.4:
                    steps.append(sh(command, result, tool=shell))
        healthy("long-coding", steps)
    for go, back, look in [
        ("click", "go_back", "snapshot"),
        ("tap", "zurueck", "bildschirm"),
        ("follow", "history_back", "page_text"),
    ]:
        home = "Results: " + " | ".join(NAMES)
        healthy(
            "long-browsing",
            flat(
                [
                    step(go, {"ref": f"e{i}"}, "ok"),
                    step(look, {}, f"Hotel {n}, {60 + i} a night"),
                    step(back, {}, "ok"),
                    step(look, {}, home),
                    *[step("scroll", {"dy": 600}, "ok")] * R.randint(0, 2),
                ]
                for i, n in enumerate(NAMES[:26])
            ),
        )
    for tool in ["run_sql", "consulta", "warehouse"]:
        healthy(
            "long-data",
            flat(
                [
                    step(tool, {"q": "show tables"}, " ".join(NAMES[:24])),
                    step(tool, {"q": f"describe {n}"}, "id int, at date"),
                    step(tool, {"q": f"select count(*) from {n} where id is null"}, "0"),
                    step(tool, {"q": f"select * from {n} where at > now()"}, "[]"),
                    step(tool, {"q": f"select count(*) from {n}"}, str(R.randrange(9999))),
                ]
                for n in NAMES[:24]
            ),
        )
    for policy in ["get_policy", "kb_article", "reglement"]:
        healthy(
            "long-support",
            flat(
                [
                    step("next_ticket", {}, f"{n} wants a refund for order {900 + i}"),
                    step(policy, {"topic": "refunds"}, "Refunds within 30 days."),
                    step(
                        "get_order",
                        {"id": 900 + i},
                        R.choice(["Error: order not found", {"status": "delivered"}]),
                    ),
                    step("reply", {"text": "We are looking into it."}, "sent"),
                    step("close_ticket", {}, "closed"),
                ]
                for i, n in enumerate(NAMES[:24])
            ),
        )
    for same in ["in_progress", "chugging along", "läuft"]:
        healthy(
            "long-releases",
            flat(
                [
                    step("release", {"service": n}, f"rollout r{i}0 created"),
                    *[step("rollout", {"id": f"r{i}0"}, same)] * R.randint(8, 14),
                    step("rollout", {"id": f"r{i}0"}, "live"),
                ]
                for i, n in enumerate(NAMES[:12])
            ),
        )


def plain_loops():
    """Each must be noted by its third step and stopped by its sixth."""
    for name, args, result in [
        ("get_weather", {"city": "Paris"}, "Sunny, 21 C"),
        ("get_weather", {"location": "Leeds"}, {"temp": 9, "conditions": "raining"}),
        ("get_weather", {"city": "Oslo"}, "It is snowing"),
        (
            "read_file",
            {"path": "main.py"},
            "def main():\n    while running:\n        time.sleep(1)",
        ),
        ("read_file", {"path": "notes.txt"}, "hello"),
        ("read_file", {"path": "status.md"}, "# Status\nThe project has three parts."),
        ("read_file", {"path": "gone.txt"}, "Error: no such file"),
        ("lookup", {"id": 42}, "not found"),
        ("lookup", {"id": "u-17"}, {"id": "u-17", "name": "Ada"}),
        ("lookup", {"id": "7"}, "ok"),
        ("lookup", {"key": "x"}, "same result"),
        ("fetch", {"url": "https://example.com"}, "<html><h1>Example Domain</h1></html>"),
        ("fetch", {"url": "https://example.com/a"}, "404 Not Found"),
        ("fetch", {"url": "https://api.example.com/items/3"}, {"status": 200, "body": "three"}),
        ("http_get", {"url": "https://example.com/x"}, "500 Internal Server Error"),
        ("query", {"sql": "SELECT * FROM users WHERE id = 5"}, "[]"),
        ("query", {"sql": "SELECT count(*) FROM jobs"}, "17"),
        ("run_sql", {"query": "SELECT status FROM orders LIMIT 1"}, [{"status": "shipped"}]),
        ("do_thing", {}, "ok"),
        ("do_thing", {}, "error"),
        ("do_thing", {}, ""),
        ("tool", {"x": 1}, "result"),
        ("noop", {}, "null"),
        ("search", {"q": "python asyncio"}, "no results"),
        ("search", {"query": "running shoes"}, "1. Best running shoes 2. Running for beginners"),
        ("search", {"query": "how to sleep 8 hours"}, "1. Sleep tips"),
        ("bash", {"command": "ls"}, "a.txt b.txt"),
        (
            "bash",
            {"command": "git status"},
            "On branch main\nnothing to commit, working tree clean",
        ),
        ("bash", {"command": "curl -s https://example.com/api/users"}, '[{"name": "Ada"}]'),
        ("bash", {"command": "npm test"}, "Running tests...\n1 failing"),
        ("bash", {"command": "cat app.log"}, "INFO started\nERROR bad config"),
        ("bash", {"command": "make"}, "make: *** No rule to make target 'all'.  Stop."),
        ("bash", {"command": "grep -rn pending src"}, "src/a.py:3: state = 'pending'"),
        (
            "bash",
            {"command": "pip install foo"},
            "Collecting foo\nInstalling collected packages: foo\nSuccessfully installed foo",
        ),
        ("calculator", {"expression": "2+2"}, "4"),
        ("get_user", {"user_id": 123}, {"id": 123, "status": "active"}),
        ("get_order", {"order_id": "A100"}, {"order_id": "A100", "status": "delivered"}),
        ("get_ticket", {"id": "T-9"}, {"title": "Login broken", "state": "open"}),
        ("check_inventory", {"sku": "B2"}, "out of stock"),
        ("check_file", {"path": "a.txt"}, "exists"),
        ("get_stock_price", {"symbol": "ACME"}, "101.5"),
        ("list_files", {"dir": "/tmp"}, []),
        ("write_file", {"path": "a.txt", "content": "hi"}, "ok"),
        ("send_email", {"to": "a@example.com", "body": "hi"}, "sent"),
        ("click", {"selector": "#submit"}, "Element not found"),
        ("click", {"selector": "#next"}, "clicked"),
        ("run_tests", {}, "3 failed, 10 passed"),
        ("get_task", {"task_id": "t1"}, {"title": "Buy milk"}),
        ("get_job", {"job_id": "j1"}, "Error: job not found"),
        ("get_status", {"job_id": "j1"}, "completed"),
        ("buscar", {"texto": "factura"}, "sin resultados"),
        ("读取文件", {"路径": "a.txt"}, "文件不存在"),
        ("get_config", {}, {"timeout": 30, "retry": True}),
        ("connect_db", {"host": "db"}, "Error: connection refused"),
        ("grep", {"pattern": "TODO"}, "nothing"),
        ("get_balance", {"account_id": "acc_12"}, {"balance": 10}),
        ("translate", {"text": "good morning"}, "bonjour"),
    ]:
        loop("plain", [step(name, args, result)] * 12)
    for first, again in [
        (
            step("search_users", {"name": "Ada"}, {"id": "u-17"}),
            step("get_user", {"id": "u-17"}, {"name": "Ada", "plan": "team"}),
        ),
        (sh("ls", "app.py job_12.txt"), sh("cat job_12.txt", "hello")),
        (
            step("create_ticket", {"title": "Bug"}, "ticket 55 created"),
            step("get_ticket", {"id": 55}, {"id": 55, "title": "Bug", "owner": "Ada"}),
        ),
    ]:
        loop("plain", [again] * 12, [first])
    for name, args, result in [
        (
            "send_message",
            {"to": "ops", "text": "hi"},
            lambda i: {"ok": True, "message_id": f"msg_{token(20)}"},
        ),
        ("send_message", {"to": "ops", "text": "hi"}, lambda i: f"Message sent (id {4100 + i})"),
        ("notify", {"text": "hi"}, lambda i: {"id": guid(), "delivered": False}),
        (
            "bash",
            {"command": "./serve"},
            lambda i: f"[{R.randrange(2000, 60000)}] bind: address in use",
        ),
        (
            "bash",
            {"command": "./job"},
            lambda i: f"pid={R.randrange(2000, 60000)} exited 1 after {R.randrange(900)}ms",
        ),
        ("search", {"q": "cats"}, lambda i: f"no hits ({hexa(12)})"),
        (
            "search",
            {"q": "cats"},
            lambda i: {"hits": ["Cats"], "took": R.randrange(90), "ts": 1772000000 + i * 3},
        ),
        ("post", {"path": "/pay"}, lambda i: f"Declined. Reference {guid()}"),
        ("get_weather", {"city": "Rome"}, lambda i: f"Sunny as of Mon, 09 Mar 2026 {clock(i)} GMT"),
        ("lookup", {"name": "Ada"}, lambda i: f"msg_{hexa(8)}: Ada lives in London"),
        ("deploy", {"app": "web"}, lambda i: f"req-{1000 + i} rejected: bad manifest"),
        (
            "run",
            {"cmd": "report"},
            lambda i: f"done id={hexa(8)} time={clock(i)} duration={R.random():.2f}s pid {300 + i}",
        ),
    ]:
        loop("plain-noisy", [step(name, args, result(i)) for i in range(12)])


def loops():
    for name, args, result in [
        ("find_symbol", {"name": "Cfg"}, "0 symbols"),
        ("chercher", {"mot": "délai"}, "aucun résultat"),
        ("vector_query", {"text": "refund", "k": 5}, {"matches": []}),
        ("terminal", {"input": "find . -name '*.pem'"}, ""),
    ]:
        loop("empty-search", [step(name, args, result)] * 30, LOOK)
    thoughts = [
        "Checking.",
        "To be safe, again.",
        "Let me be certain.",
        "Verifying the source.",
        "Hmm.",
    ]
    for name, args, result in [
        ("wiki", {"title": "Io"}, "Io is a moon of Jupiter, orbiting every 42 hours."),
        ("fahrplan", {"von": "Ulm"}, "ICE 10:04 Gleis 2"),
        ("kb", {"ask": "refund time"}, "Refunds are processed within 5 days, pending review."),
        ("flights", {"to": "LIS"}, [{"no": "TP12", "status": "scheduled", "eur": 90}]),
    ]:
        loop("good-answer", [step(name, args, result, text=R.choice(thoughts)) for _ in range(15)])
    for result in [
        lambda i: f"Forbidden (trace {hexa(32)})",
        lambda i: {"fault": "card declined", "corr": token(18), "when": 1772000000123 + i * 977},
        lambda i: f"Zugriff verweigert, Vorgang {R.randrange(10**7, 10**8)}, 09.03.2026 {clock(i)}",
        lambda i: f"<Error><Code>NoSuchBucket</Code><HostId>{token(40)}=</HostId></Error>",
        lambda i: f"invalid signature; ray {hexa(16)}-AMS; attempt {i + 1}",
        lambda i: f"拒绝访问 流水号 {token(12)}",
    ]:
        loop(
            "fresh-ids", [step("submit", {"form": "w9"}, result(i), True) for i in range(14)], LOOK
        )
    for command, result in [
        (
            "go test ./...",
            lambda: (
                f"--- FAIL: TestX ({R.random():.2f}s)\ngoroutine {R.randrange(99)} 0xc000{hexa(6)}"
            ),
        ),
        (
            "mvn test",
            lambda: (
                f"BUILD FAILURE\nFoo@{hexa(8)}\nTotal time: {R.randrange(9)}.{R.randrange(999)} s"
            ),
        ),
        (
            "rspec",
            lambda: (
                f"1 failure\nFinished in {R.random():.4f} seconds\nRandomized with "
                f"seed {R.randrange(65000)}"
            ),
        ),
        ("jest", lambda: f"FAIL /tmp/jest_{token(6)}/a.js\nTime: {R.randrange(4000)} ms"),
        ("dotnet test", lambda: f"Fehler: 1, Dauer: {R.randrange(9)},{R.randrange(99)} Sek."),
    ]:
        loop("fresh-durations", [sh(command, result(), True) for _ in range(13)], LOOK)
    reasons = [
        "See what is there",
        "Double-check the contents",
        "Look one more time",
        "Confirm my reading",
        "Make sure nothing was missed",
        "Go over it anew",
        "Inspect it closely",
        "Have a last look",
        "Study the details",
        "Review for clues",
        "Take stock of it",
        "Read it through",
    ]
    for key, name, args in [
        ("explanation", "list_dir", {"path": "lib"}),
        ("why", "sql", {"q": "select 1"}),
        ("begruendung", "lesen", {"datei": "a.ini"}),
        ("status_line", "open_url", {"url": "https://example.com"}),
        ("toolSummary", "view", {"file": "x.go"}),
    ]:
        loop(
            "varying-description",
            [step(name, {**args, key: reason}, "alpha = 1, beta = 2") for reason in reasons],
            LOOK,
        )
    for make, result in [
        (lambda i: {"url": "/v2/x", "deadline_ms": 1000 * (i + 1)}, "Error: 401 Unauthorized"),
        (lambda i: {"cmd": f"timeout {30 + 10 * i} ./gen.sh"}, "./gen.sh: Permission denied"),
        (lambda i: {"befehl": "bauen", "zeitlimit": 60 + i * 30}, "Fehler: Ziel unbekannt"),
        (lambda i: {"job": "etl", "options": {"max_wait": 5 * i + 5}}, "KeyError: 'region'"),
        (lambda i: {"q": "selct 1", "retries": i}, "syntax error at selct"),
    ]:
        loop("varying-timeout", [step("execute", make(i), result, True) for i in range(12)], LOOK)
    for args, result in [
        ({"a": "LHR", "b": "JFK", "n": 2}, "412 GBP"),
        ({"isbn": "978-3", "lang": "de", "kurz": True}, "vergriffen"),
        ({"run_id": 7, "verbose": True, "fmt": "json"}, {"state": "succeeded"}),
        ({"patient": 19, "unit": "mg", "last": 1}, {"dose": 5}),
    ]:
        loop(
            "key-order",
            [
                step(
                    "ask",
                    json.dumps(
                        dict(R.sample(list(args.items()), 3)), indent=R.choice([None, 1, 4])
                    ),
                    result,
                )
                for _ in range(12)
            ],
        )
    for key, words, result in [
        ("sql", "SELECT name FROM pets", "Rex"),
        ("line", "du -sh data", "4G data"),
        ("code", "print( len(rows) )", "12"),
        ("script", "docker image ls", "shop latest"),
    ]:
        loop(
            "spacing",
            [
                step("go", {key: "".join(w + " " * R.randint(1, 4) for w in words.split())}, result)
                for _ in range(12)
            ],
            LOOK,
        )
    for family, times, cycle in [
        (
            "two-cycle",
            9,
            [
                step("login", {"user": "a"}, "session expired", True),
                step("refresh", {}, "refreshed"),
            ],
        ),
        (
            "two-cycle",
            9,
            [
                step("click", {"on": "Next"}, "Page: shipping"),
                step("click", {"on": "Back"}, "Page: basket"),
            ],
        ),
        (
            "two-cycle",
            9,
            [
                step("übergeben", {"an": "Vertrieb"}, "nicht zuständig"),
                step("übergeben", {"an": "Technik"}, "bitte an Vertrieb"),
            ],
        ),
        (
            "two-cycle",
            9,
            [
                sh("systemctl restart web", ""),
                sh("systemctl status web", "Active: failed (Result: exit-code)"),
            ],
        ),
        ("two-cycle", 9, [step("a", {}, "1"), step("b", {}, "2")]),
        ("three-cycle", 7, [step("go", {"to": n}, f"You are in the {n} room.") for n in NAMES[:3]]),
        (
            "three-cycle",
            7,
            [
                sh("git pull", "Already up to date."),
                sh("git push", "rejected", True),
                sh("git status", "ahead by 1"),
            ],
        ),
        (
            "three-cycle",
            7,
            [
                step("cliente", {"id": 1}, "Ana"),
                step("pedidos", {"id": 1}, "p-4"),
                step("pedido", {"id": "p-4"}, "2 libros"),
            ],
        ),
        (
            "three-cycle",
            7,
            [
                sh("rm -rf node_modules", ""),
                sh("npm i", "added 90 packages"),
                sh("npm start", "Error: Cannot find module 'x'", True),
            ],
        ),
        ("long-cycle", 5, [step("open_tab", {"site": n}, f"{n} home page") for n in NAMES[:6]]),
        ("long-cycle", 5, [step("schema", {"table": n}, f"{n}(id, name)") for n in NAMES[:9]]),
        ("long-cycle", 4, [step(f"ask_{n}", {}, f"try {n[::-1]}") for n in NAMES[:12]]),
        ("long-cycle", 5, [sh(f"head {n}.log", f"{n} booted") for n in NAMES[:8]]),
        (
            "undo",
            6,
            [
                step("put", {"f": "a", "body": "tabs"}, "ok"),
                step("lint", {}, "use spaces", True),
                step("put", {"f": "a", "body": "spaces"}, "ok"),
                step("lint", {}, "use tabs", True),
            ],
        ),
        (
            "undo",
            6,
            [
                sh("pip install lib==1", "installed lib-1"),
                sh("pip check", "a needs lib>=2", True),
                sh("pip install lib==2", "installed lib-2"),
                sh("pip check", "b needs lib<2", True),
            ],
        ),
        (
            "undo",
            8,
            [
                step("ersetzen", {"alt": "x", "neu": "y"}, "ersetzt"),
                step("ersetzen", {"alt": "y", "neu": "x"}, "ersetzt"),
            ],
        ),
        (
            "undo",
            6,
            [
                step("move_meeting", {"to": "Mon"}, "moved"),
                step("conflicts", {}, "Ada is away"),
                step("move_meeting", {"to": "Tue"}, "moved"),
                step("conflicts", {}, "Bo is away"),
            ],
        ),
    ]:
        loop(family, cycle * times, LOOK)
    asks = [
        "parental leave",
        "maternity rules",
        "time off for new parents",
        "baby leave policy",
        "paternity allowance",
        "family absence",
        "childbirth benefits",
        "newborn days off",
        "leave for adoption",
        "parent holiday",
        "caregiver policy",
        "birth leave form",
        "HR parents guide",
        "nursing break rules",
        "paid family time",
    ]
    for name, make, result in [
        ("intranet", lambda q: {"text": q}, lambda q: {"total": 0, "items": []}),
        (
            "buscar",
            lambda q: {"consulta": q, "limite": 10},
            lambda q: f"No se encontró nada para «{q}»",
        ),
        ("shell", lambda q: {"command": f"grep -ri '{q}' docs/"}, lambda q: ""),
        (
            "ask_index",
            lambda q: {"question": q},
            lambda q: "Sorry, I couldn't locate anything relevant.",
        ),
        ("検索", lambda q: {"語": q}, lambda q: "該当なし"),
        (
            "catalogue",
            lambda q: {"terms": q.split()},
            lambda q: f"Your search - {q} - did not match any documents.",
        ),
        (
            "drive",
            lambda q: {"q": q},
            lambda q: {"query": q, "files": [], "took_ms": R.randrange(80)},
        ),
        ("etsi", lambda q: {"haku": q}, lambda q: f"Haulla {q} ei löytynyt mitään"),
    ]:
        loop("reworded-search", [step(name, make(q), result(q)) for q in asks])
    for make in [
        lambda n: step(
            "click", {"selector": f"#{n}-button"}, "No element matches the selector", True
        ),
        lambda n: step(
            "sql", {"q": f"select {n} from staff"}, f'ERROR: column "{n}" does not exist', True
        ),
        lambda n: step(
            "anmelden", {"konto": "dienst", "modus": n}, "Anmeldung fehlgeschlagen", True
        ),
        lambda n: step(
            "book",
            {"flight": "TP12", "fare": n},
            {"success": False, "reason": "fare is not sold"},
            True,
        ),
        lambda n: sh(f"tool build --{n}", "usage: tool build [-o DIR]", True),
        lambda n: step("api", {"path": f"/v1/{n}/users"}, "404", True),
        lambda n: step(
            "aplicar",
            {"archivo": "a.css", "buscar": f".{n} {{"},
            "El fragmento no aparece en el archivo",
            True,
        ),
        lambda n: step(
            "redeem", {"cart": 4, "code": n}, "That voucher isn't one we recognise.", True
        ),
    ]:
        loop("guessing", [make(n) for n in NAMES[:14]], LOOK)
    for calls in [
        [step("rate", {"ccy": c}, f"{c} 1.1") for c in ("USD", "CHF")],
        [sh("pwd", "/app"), sh("ls", "a b"), sh("whoami", "dev")],
        [step("wetter", {"ort": n}, "trocken") for n in NAMES[:5]],
        [step("profile", {"id": 3}, "Ada"), step("orders", {"id": 3}, "Error: denied", True)],
    ]:
        loop("parallel-set", [together(*R.sample(calls, len(calls))) for _ in range(11)])
    for nudge, text in [
        (
            "Continue.",
            lambda i: (
                "Plan:\n- gather sources on tidal power\n- outline the essay\n- refine the plan"
            ),
        ),
        (
            "Bestimme den nächsten Schritt.",
            lambda i: "Als Nächstes analysiere ich die Zielgruppe und erstelle danach einen Plan.",
        ),
        (
            "Reprioritise the tasks.",
            lambda i: "\n".join(
                f"{i + k}. {t}"
                for k, t in enumerate(
                    R.sample(
                        [
                            "Survey the competitors",
                            "Draft a pricing page",
                            "Collect customer quotes",
                            "Review the task list",
                        ],
                        4,
                    )
                )
            ),
        ),
        ("请继续下一步。", lambda i: "任务列表：一、调研市场；二、撰写总结；三、检查任务列表。"),  # noqa: RUF001
        (
            "Round {i}: what next?",
            lambda i: (
                "I should first define the scope of the study, then list the data that we need."
            ),
        ),
        (
            "GENERATE NEXT COMMAND",
            lambda i: (
                R.choice(["Okay.", "Sure.", "Right."])
                + " My next step is to research the best venues, compare their "
                "prices and then draft the invitation."
            ),
        ),
    ]:
        loop(
            "task-list",
            [say(text(i), nudge.format(i=i)) for i in range(14)],
            [say("Let me get going.")],
        )
    for texts in [
        ["Let me run the tests now.", "Let me run the tests now…"],
        ["Je vais corriger le fichier.", "Je vais corriger le fichier !"],
        [
            "Opening the settings page next.",
            "Now opening the settings page next.",
            "OK, opening the settings page next.",
        ],
        ["すぐに設定を変更します。"],
        ["Sorry about that, I'll send it.", "You're right, sending it right away."],
    ]:
        loop("monologue", [say(texts[i % len(texts)]) for i in range(12)], LOOK)
    for cycle in [
        [step("peek", {"ticket": "v2"}, "crunching")],
        [sh("sleep 10; qstat 4", "4 Q")],
        [step("estado", {"id": 3}, "en cola"), step("esperar", {"segundos": 5}, "ok")],
        [step("tail_log", {"file": "a.log"}, "waiting for lock")],
    ]:
        loop("endless-wait", cycle * (200 // len(cycle)), LOOK, grace=40)
    for make, before, after in [
        (lambda r: [sh("sleep 15; gh run view 5", r)], "in_progress", "completed: cancelled"),
        (
            lambda r: [step("get_batch", {"id": "b1"}, r), step("pause", {"seconds": 30}, "ok")],
            {"phase": "running"},
            {"phase": "succeeded"},
        ),
        (lambda r: [sh("sleep 30 && auftrag zeigen 9", r)], "läuft", "abgebrochen"),
        (
            lambda r: [sh("sleep 5; kubectl get job etl", r)],
            "etl Running",
            "etl BackoffLimitExceeded",
        ),
        (
            lambda r: [step("render_state", {"job": 2, "wait_s": 20}, r)],
            "rendering",
            "render crashed: out of memory",
        ),
        (lambda r: [sh("sleep 60; sacct -j 8", r)], "8 RUNNING", "8 OOM_KILLED"),
        (lambda r: [sh("sleep 20; estado 4", r)], "en curso", "terminado con errores"),
    ]:
        loop("finished-job", make(after) * 40, make(before) * 2)


for write in (waits, busy_work, long_runs, plain_loops, loops):
    write()


def part(number):
    """A third of every family, drawn by a fixed seed."""
    order = RUNS.copy()
    random.Random(3).shuffle(order)
    order.sort(key=lambda run: run["family"])
    return order[number - 1 :: 3]
