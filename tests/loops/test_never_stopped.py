"""Healthy work that looks enough like a loop to earn a note, and must never be stopped."""

import pytest

from tests.loops.threads import NAMES, call, each, judge, shell, some_uuid

SOURCE = [f"    total += weigh({name!r})" for name in NAMES]
FORM = "\n".join(f"- textbox {name!r} [ref=e{n}]" for n, name in enumerate(NAMES[:5]))
LSP = "Edit applied successfully.\n\nLSP errors detected in this file: unknown name"


def words(i):
    return " ".join(NAMES[3 * i :][:3])


def part(first, last):
    return shell(f"sed -n '{first},{last}p' a.py", "\n".join(SOURCE[first:last]))


def rows(i):
    table = "\n".join(SOURCE[i:20] + SOURCE[:i])
    return call("sql", {"query": f"SELECT * FROM t ORDER BY {', '.join(NAMES[i:][:3])}"}, table)


WORK = {
    "one short answer to many questions": lambda i: call("ask", {"question": words(i)}, "yes"),
    "receipts with warnings": lambda i: call("edit", {"path": "a.py", "new": words(i)}, LSP),
    "good news in bad words": lambda i: call("check", {"text": words(i)}, "No syntax errors."),
    "a verdict": lambda i: call("decide", {"id": i, "text": words(i)}, "Application rejected"),
    "null as a receipt": lambda i: call("python", {"code": f"db.put({words(i)!r})"}, "None"),
    "each part of a file": lambda i: part(0, 60) if i == 0 else part(3 * i - 3, 3 * i + 2),
    "rows in other orders": rows,
    "fields that show no value": lambda i: call("type", {"ref": "e1", "text": words(i)}, FORM),
    "a chunked insert": lambda i: shell(
        "psql -c 'INSERT INTO a TABLE b LIMIT 1000'", "INSERT 0 1000"
    ),
    "a chunked migration": lambda i: shell("python migrate.py --next", "Migrated 500 rows"),
    "a queue": lambda i: shell("./worker --once", f"Processed job {some_uuid(i)}"),
    "a benchmark": lambda i: shell("time ./bench", f"real 0m1.{200 + i}s"),
    "counted rounds": lambda i: shell("./check", "fine", text=f"Again ({i + 1}/19)"),
    "a log that counts steps": lambda i: shell(
        ["head a.log", "tail a.log", "cat a.log"][min(i, 2)], f"start\nstep {i} loss 0.{99 - i}"
    ),
    "one missing name after another": lambda i: call(
        "python",
        {"code": f"print({NAMES[i]}.version, {words(i)!r})"},
        f"Traceback (most recent call last):\nNameError: name {NAMES[i]!r} is not defined",
    ),
    "short echoes": lambda i: shell(f'echo "Done with {NAMES[i]}."', f"Done with {NAMES[i]}."),
}


@pytest.mark.parametrize("work", WORK)
def test_it_is_not_stopped(work):
    assert judge(each(19, WORK[work])).stop is None


def test_a_path_with_bench_in_it_hides_no_loop():
    steps = each(8, lambda i: shell("python swe-bench/run.py", f"wrong answer\nTook 1.{i}s"))
    assert judge(steps).stop == 6
