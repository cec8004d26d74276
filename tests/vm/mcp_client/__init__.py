"""An agent, as `tine mcp` sees one: the official TypeScript client, calling tools."""
import contextlib
import json
import pathlib
import subprocess

from harness import npm_install


class ProtocolError(Exception):
    pass


class Agent:
    def __init__(self, tine, driver):
        self.tine = tine
        self.driver = driver

    def step(self, *step):
        """Does one of the steps in driver.mjs."""
        print(json.dumps(step), file=self.driver.stdin, flush=True)
        answer = json.loads(self.driver.stdout.readline())
        if "error" in answer:
            raise ProtocolError(answer["error"])
        return answer["value"]

    def connect(self, *arguments, mode="legacy"):
        """Starts a server, in place of the last."""
        return self.step("connect", list(map(str, self.tine.command(["mcp", *arguments]))), mode)

    def texts(self, tool, /, fails=False, **arguments):
        result = self.step("call", tool, arguments)
        assert result["isError"] == fails, result
        return [block["text"] for block in result["content"]]

    def __call__(self, tool, /, **arguments):
        return "".join(self.texts(tool, **arguments))

    def refused(self, tool, /, **arguments):
        [text] = self.texts(tool, fails=True, **arguments)
        return text

    def output(self, vm, command, **arguments):
        *output, status = self.texts("exec", vm=vm, command=command, **arguments)
        assert status == "[exit status 0]", output
        return "".join(output).strip()


@contextlib.contextmanager
def running_agent(tine, parent):
    folder = npm_install(pathlib.Path(__file__).parent, parent / "client")
    with subprocess.Popen(["node", folder / "driver.mjs"], env=tine.environment, text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        agent = Agent(tine, driver)
        yield agent
        assert agent.step("faults") == []
