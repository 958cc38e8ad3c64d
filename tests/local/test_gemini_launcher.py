"""The launcher that `loopguard setup gemini` puts on PATH, and the files that it edits."""

import subprocess

import pytest

from tests.local.test_setup import GEMINI, TEAM_KEY, Home, gemini_sees

# As the shims of asdf and mise do where no version is chosen: start the next one on PATH.
SHIM = """#!/bin/sh
export HOPS=x$HOPS; [ ${#HOPS} -lt 5 ] || exit 99
IFS=:; for folder in $PATH; do
  [ ! -f "$folder/gemini" ] || [ "$folder/gemini" -ef "$0" ] || exec "$folder/gemini" "$@"
done
"""


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.env["SHELL"] = "/bin/bash"
    return home


def test_it_reaches_the_real_program_past_a_shim_a_folder_and_a_link_to_itself(home):
    data = home.path("it's my data")
    home.run("setup", "gemini", "--yes", XDG_DATA_HOME=str(data))
    home.path("projects/gemini").mkdir(parents=True)
    home.write("shims/gemini", SHIM).chmod(0o755)
    home.write("npm/gemini", '#!/bin/sh\nprintf "%s|" "$GOOGLE_GEMINI_BASE_URL" "$@"').chmod(0o755)
    home.path("links").mkdir()
    home.path("links/gemini").symlink_to(data / "loopguard/bin/gemini")
    for first in "shims", "projects", "links":
        env = {"HOME": str(home.path("")), "PATH": f"{home.path(first)}:{home.path('npm')}"}
        command = ["/bin/sh", "-c", '. "$HOME/.bashrc"; gemini -p "a * b"']
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, f"{home.dead_url}/gemini|-p|a * b|"), first


def test_it_keeps_only_a_base_url_that_names_a_session_on_our_server(home):
    home.run("setup", "gemini", "--yes")
    for server in home.dead_url, home.dead_url.replace("127.0.0.1", "localhost"):
        named = f"{server}/s/nightly/gemini"
        seen = gemini_sees(home, GOOGLE_GEMINI_BASE_URL=named, CODE_ASSIST_ENDPOINT="http://x/s/y")
        assert seen["GOOGLE_GEMINI_BASE_URL"] == named
        assert seen["CODE_ASSIST_ENDPOINT"] == f"{home.dead_url}/code-assist"


def test_a_dead_server_is_named_even_before_the_launcher_is_on_path(home):
    home.write("npm/gemini", "#!/bin/sh\n").chmod(0o755)
    said = home.run("setup", "gemini", "--yes", PATH=str(home.path("npm")))
    assert "Open a new terminal" in said and "not answering" in said


def test_a_virtual_environment_called_dot_env_is_no_obstacle(home):
    home.path(".env").mkdir(parents=True)
    assert "stop reading" not in home.run("setup", "gemini", "--yes")


def test_only_the_dot_env_that_gemini_read_gives_the_upstream(home):
    home.write(".env", "GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:9\n")
    for _ in range(2):
        assert "becomes the upstream" in home.run("setup", "gemini", "--yes")
    home.run("setup", "gemini", "--undo", "--yes")
    home.write(GEMINI, "# nothing\n")
    assert "becomes the upstream" not in home.run("setup", "gemini", "--yes")


def test_a_sign_in_that_a_variable_chose_is_kept(home):
    home.run("setup", "gemini", "--yes", GOOGLE_GENAI_USE_VERTEXAI="true")
    assert "vertex-ai" in home.read(".gemini/settings.json")
    assert home.read(GEMINI) == f"GOOGLE_VERTEX_BASE_URL={home.dead_url}/vertex\n"


def test_a_header_with_an_apostrophe_stays_readable_as_dot_env_and_to_a_shell(home):
    home.write(GEMINI, 'GEMINI_CLI_CUSTOM_HEADERS="x-user: O\'Brien"\n')
    said = home.run("setup", "gemini", "--yes", "--server", home.dead_url, "--key", TEAM_KEY)
    headers = f"x-user: O'Brien, x-loopguard-key: {TEAM_KEY}"
    assert f'="{headers}"\n' in home.read(GEMINI) and "has changed" not in said
    assert gemini_sees(home)["GEMINI_CLI_CUSTOM_HEADERS"] == headers


def test_undo_does_not_write_a_profile_that_lacks_our_line(home):
    home.run("setup", "gemini", "--yes")
    profile = home.write(".bashrc", "# now managed by another tool, and perhaps read-only\n")
    before = profile.stat().st_ino
    home.run("setup", "gemini", "--undo", "--yes")
    assert profile.stat().st_ino == before


def test_a_cap_of_one_dollar_is_shown_as_a_setting_and_not_as_a_line(home):
    assert "+ session.max_usd = 1.0" in home.run("setup", "gemini", "--yes", "--max-usd", "1")
