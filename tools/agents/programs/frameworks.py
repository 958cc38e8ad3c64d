"""A small agent in each Python framework, with one shell tool: frameworks.py NAME MODEL PROMPT

run.sh starts it in that framework's own environment. Step limits are raised above any loop that a
test makes, so that LoopGuard is what ends it.
"""

import asyncio
import shutil
import subprocess
import sys

MAX_STEPS = 30


def bash(command: str) -> str:
    """Run a shell command and return what it printed.

    Args:
        command: The command.
    """
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr


def openai_agents(model: str, prompt: str) -> object:
    from agents import Agent, Runner, function_tool

    agent = Agent(name="coder", model=model, tools=[function_tool(bash)])
    return Runner.run_sync(agent, prompt, max_turns=MAX_STEPS).final_output


def pydantic_ai(model: str, prompt: str) -> object:
    from pydantic_ai import Agent

    return Agent(f"openai:{model}", tools=[bash]).run_sync(prompt).output


def langgraph(model: str, prompt: str) -> object:
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    graph = create_react_agent(ChatOpenAI(model=model), [bash])
    return graph.invoke({"messages": [("user", prompt)]})["messages"][-1].content


def smolagents(model: str, prompt: str) -> object:
    from smolagents import CodeAgent, OpenAIModel, tool

    return CodeAgent([tool(bash)], OpenAIModel(model), max_steps=MAX_STEPS).run(prompt)


def crewai(model: str, prompt: str) -> object:
    from crewai import Agent, Crew, Task
    from crewai.tools import tool

    story = {"role": "Coder", "goal": "Do the task.", "backstory": "You write code."}
    agent = Agent(**story, llm=model, tools=[tool("bash")(bash)], max_iter=MAX_STEPS)
    task = Task(description=prompt, expected_output="A short report.", agent=agent)
    return Crew(agents=[agent], tasks=[task], cache=False).kickoff()


def browser_use(model: str, prompt: str) -> object:
    from browser_use import Agent, Browser, ChatOpenAI, Tools

    tools = Tools()
    tools.action("Run a shell command.")(bash)
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if chromium is None:
        sys.exit("browser-use needs Chromium: install chromium-headless-shell or chromium.")
    browser = Browser(
        executable_path=chromium,
        headless=True,
        chromium_sandbox=False,
        enable_default_extensions=False,
    )
    options = {"use_vision": False, "use_judge": False}
    agent = Agent(prompt, ChatOpenAI(model=model), browser=browser, tools=tools, **options)
    return asyncio.run(agent.run(MAX_STEPS)).final_result()


def claude_agent_sdk(model: str, prompt: str) -> object:
    from claude_agent_sdk import ClaudeAgentOptions, query

    async def run() -> object:
        options = ClaudeAgentOptions(model=model, allowed_tools=["Bash"])
        return [message async for message in query(prompt=prompt, options=options)][-1].result

    return asyncio.run(run())


def aider(model: str, prompt: str) -> None:
    """aider's own command. By default it gives up on an edit after three more tries."""
    from aider.coders import Coder
    from aider.main import main

    Coder.max_reflections = MAX_STEPS
    flags = "--yes-always --no-git --no-pretty --no-check-update --no-analytics --edit-format diff"
    sys.exit(main([*flags.split(), "--model", model, "--message", prompt, "app.py", *sys.argv[4:]]))


if __name__ == "__main__":
    name, model, prompt = sys.argv[1:4]
    print(globals()[name.replace("-", "_")](model, prompt))
