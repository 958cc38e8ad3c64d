"""What passed before a run was resumed is not taken on trust."""

from tests.support import Reply

from .harness import DONE, bash, is_judges

CHECKPOINT = """
[[phases]]
name = "plan"
prompt = "Plan."
artifact = "plan.md"
checkpoint = true

[[phases]]
name = "build"
prompt = "Build."
"""


def test_a_finished_run_is_checked_again_and_goes_on_if_the_check_fails(project, provider):
    flags = "--prompt", "Work.", "--check", "test -f ok", "--attempts", "1"
    provider.script(bash("touch ok"), DONE, DONE, bash("touch ok"), DONE)
    project.start(*flags).ended(0)
    again = project.start(*flags, "--resume").ended(0)
    assert ("already finished" in again["message"], again["turns"]) == (True, 2)
    (project.path / "ok").unlink()
    assert project.start(*flags, "--resume").ended(12)["attempts"] == 2
    assert "`test -f ok` exited 1" in project.prompts[1]
    assert project.start(*flags, "--resume").ended(0)["message"] == "Every gate passed."


def test_a_run_that_met_one_goal_has_not_met_another(project, provider):
    provider.always(lambda request: Reply("Yes.") if is_judges(request) else DONE)
    first = project.start("--goal", "It parses.").ended(0)
    again = project.start("--goal", "It parses.", "--resume").ended(0)
    assert "The goal was not judged again." in again["message"]
    other = project.start("--goal", "It prints.", "--resume").wait()
    assert (other.code, f"--run {first['id']}" in other.stderr) == (2, True)
    provider.always(Reply("No."))
    project.start("--goal", "It prints.", "--run", first["id"], "--attempts", "1").ended(12)


def test_an_artifact_that_went_missing_at_a_checkpoint_stops_the_run_there(project, provider):
    project.write("w.toml", CHECKPOINT)
    provider.script(bash("echo steps > plan.md"), DONE)
    project.start("--workflow", "w.toml").ended(13)
    (project.path / "plan.md").unlink()
    resume = "--workflow", "w.toml", "--resume"
    assert "plan.md is missing" in project.start(*resume).ended(12)["message"]
    assert "approved" not in project.journal
    project.write("plan.md", "My own steps.")
    assert project.start(*resume).ended(13)["turns"] == 2
    provider.script(bash("rm plan.md"), DONE)  # a later phase is free to
    project.start(*resume).ended(0)
    project.start(*resume).ended(0)
