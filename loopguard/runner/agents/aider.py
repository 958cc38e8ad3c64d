"""aider. Its config and .env files beat the variables, and `--set-env` beats those files."""

from pathlib import Path

from loopguard.runner.agents.launch import Launch
from loopguard.runner.agents.own_settings import merged, read_dotenv, read_yaml, text_at
from loopguard.runner.routing import Routing

NAMES = ("aider", "aider-chat")
_FLAG = "--openai-api-base"


def configure(launch: Launch, env: dict[str, str], routing: Routing) -> None:
    upwards = (Path.cwd(), *Path.cwd().parents)
    repository = next((each for each in upwards if (each / ".git").exists()), Path())
    folders = (Path.home(), repository, Path())
    own: dict[str, str] = {}
    for file in (*(each / ".env" for each in folders), Path(launch.value("--env-file"))):
        own |= read_dotenv(file)
    own |= dict(each.partition("=")[::2] for each in launch.values("--set-env"))
    config = merged(*(read_yaml(folder / ".aider.conf.yml") for folder in folders))
    by_option = launch.value(_FLAG) or (env | own).get("AIDER_OPENAI_API_BASE")
    if by_option := by_option or text_at(config, _FLAG.removeprefix("--")):
        own["OPENAI_API_BASE"] = by_option
    paths = routing.paths_for(env | own, " in aider's settings")

    launch.set_base_urls(paths)
    for name, path in paths.items():
        if name in own:
            launch.add("--set-env", f"{name}={launch.url}{path}")
    if by_option:
        launch.add(_FLAG, launch.url + paths["OPENAI_API_BASE"])
