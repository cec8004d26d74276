"""The image `browser`, with Playwright as its client, and `screenshot` and `view`."""
import base64
import contextlib
import http.client
import http.server
import io
import json
import pathlib
import runpy
import shutil
import socket
import ssl
import subprocess
import threading
import urllib.parse

import pytest
from PIL import Image, ImageColor

from guides import reading
from harness import (CHECKOUT, WAIT_TIMEOUT_S, Vm, copy_verdict, disposable_home, kill, npm_install,
                     wait_for)
from mcp_client import running_agent
from seeds import EPYC
from test_secrets import HOST, Echo, certify

EXAMPLE = CHECKOUT / "docs/examples/browser"
TIMEOUT_MS = WAIT_TIMEOUT_S * 1000


@pytest.fixture(scope="session")
def browser_home(seeds):
    """Most tests start from its snapshot `started`, in which Chromium is running."""
    with disposable_home(seeds.get("browser")) as tine:
        copy_verdict(seeds.get("base"), tine.home)
        tine.kept = {"started"}
        yield tine
        tine.run("engine", "stop")


@pytest.fixture
def shared_home(browser_home):
    return browser_home


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A copy of the example's folder, with Playwright installed."""
    return npm_install(EXAMPLE, tmp_path_factory.mktemp("browser") / "example")


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def shop():
    with serving(runpy.run_path(str(EXAMPLE / "shop.py"))["Shop"](0)) as server:
        server.url = f"http://{HOST}:{server.server_port}/"
        yield server


class Playwright:
    """Runs Playwright's JavaScript, a piece at a time."""

    def __init__(self, process):
        self.process = process

    def __call__(self, code, **values):
        declarations = "".join(f"const {k} = {json.dumps(v)};" for k, v in values.items())
        print(json.dumps(declarations + code), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["value"]

    def attach(self, vm):
        """Sets `context` and `page` to the VM's."""
        self("[context] = (await chromium.connectOverCDP(url, {timeout})).contexts();"
             "context.setDefaultTimeout(timeout); [page] = context.pages()", timeout=TIMEOUT_MS,
             url="http://" + vm.tine.run("forward", vm, 9222).stdout.strip())


@pytest.fixture
def playwright(example):
    script = shutil.copy(pathlib.Path(__file__).with_name("playwright.mjs"), example)
    with subprocess.Popen(["node", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as process:
        yield Playwright(process)


@pytest.fixture
def vm(tine):
    return tine.create("started", "--name", "main", "--allow", HOST)


def screenshot(vm, *options):
    png = vm.tine.run("screenshot", vm, "-o", "-", *options, text=False).stdout
    return Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")


def background(picture):
    return picture.convert("RGB").getpixel((picture.width - 30, picture.height - 30))


@pytest.mark.suite("slow")
def test_a_logged_in_browser_sleeps_wakes_and_forks_as_the_guide_says(tine, example, shop):
    web, colours = Vm(tine, "web"), ["red", "green", "blue", "orange"]
    with reading("docs/guides/browsers.md", tine, example, {"8000": shop.server_port}) as reader:
        *_, page = reader.follow("Log in")

        tine.run("set", web, "--idle-suspend", "1s")
        wait_for(lambda: web.state() == "suspended" and not tine.qemu_pids())
        tine.run("set", web, "--idle-suspend", "10m")
        assert reader.follow("Let it sleep")[-1] == page

        reader.follow("Restart the host")
        wait_for(lambda: web.state() == "running")
        _, orders, _ = reader.follow("Fork it for a task")

    assert sorted(orders.splitlines()) == sorted(
        page.splitlines() * 4 + [f"Ordered {colour}" for colour in colours])
    assert list(shop.users.values()) == ["ada"]
    assert sorted(shop.orders) == sorted(("ada", c, "leave it by the door") for c in colours)
    for colour in colours:
        assert background(Image.open(example / f"{colour}.png")) == ImageColor.getrgb(colour)


def chromium_processes(vm):
    """The fields of each one's status, and its `Command`."""
    script = ("for p in $(< /sys/fs/cgroup/system.slice/browser.service/cgroup.procs); do"
              " echo \"Command:$(tr '\\0' ' ' < /proc/$p/cmdline)\"; echo \"$(< /proc/$p/status)\";"
              " echo; done")
    return [{key: value.strip() for key, _, value in (s.partition(":") for s in text.splitlines())}
            for text in vm.output(script).split("\n\n")]


def test_chromium_is_up_sandboxed_and_silent(tine, vm):
    [page] = json.loads(vm.output("curl -sS 127.0.0.1:9222/json/list"))
    assert (page["type"], page["url"]) == ("page", "about:blank")

    processes = chromium_processes(vm)
    assert {process["Uid"].split()[0] for process in processes} == {vm.output("id -u browser")}
    assert not any("--no-sandbox" in process["Command"] for process in processes)
    [gpu] = [process for process in processes if "--type=gpu-process" in process["Command"]]
    renderers = [process for process in processes if "--type=renderer" in process["Command"]]
    assert {process["Seccomp"] for process in (gpu, *renderers)} == {"2"}
    assert {len(process["NSpid"].split()) > 1 for process in renderers} == {True}

    # The kernel's count goes back to the image's boot, which no audit record does.
    sent = vm.output("awk '/^Udp: [0-9]/ { print $5 }' /proc/net/snmp")
    assert sent == "0"
    assert {event["kind"] for event in tine.json("audit", vm)}.isdisjoint({"lookup", "connection"})


@pytest.mark.suite("slow")
def test_a_stopped_forks_disk_boots_with_its_profile(tine, vm, shop, playwright):
    shop.users["session=1"] = "ada"
    playwright.attach(vm)
    playwright("await page.goto(url); await page.evaluate(() => {"
               " document.cookie = 'session=1; Max-Age=86400'; localStorage.kept = 'yes' })",
               url=shop.url)
    [fork] = tine.fork(vm)
    tine.run("rm", "--force", vm)

    tine.run("stop", fork)
    renamed = tine.create(tine.snapshot(fork), "--cold", "--allow", HOST)

    assert renamed.inspect()["machine"]["cpu_model"] == "EPYC"
    playwright.attach(renamed)
    visit = ("await page.goto(url);"
             "return [await page.textContent('h1'), await page.evaluate(() => localStorage.kept)]")
    assert playwright(visit, url=shop.url) == ["Hello, ada", "yes"]


# The browser's process names a context, a renderer draws, and the network's greets a server.
DRAW = """
    const session = await context.browser().newBrowserCDPSession();
    const {browserContextId} = await session.send('Target.createBrowserContext');
    await session.detach();
    return [browserContextId, await page.evaluate(url => {
        fetch(url).catch(() => {});
        return crypto.getRandomValues(new Uint32Array(4)).join();
    }, url)];"""


def draw(vm, playwright):
    """Random numbers from three of Chromium's processes."""
    playwright.attach(vm)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(WAIT_TIMEOUT_S)
        numbers = playwright(DRAW, url=f"https://{HOST}:{server.getsockname()[1]}/")
        with server.accept()[0] as client:
            hello = client.makefile("rb").read(43)
    assert (hello[0], hello[5]) == (22, 1)
    return [*numbers, hello[11:]]


@pytest.mark.suite("slow")
def test_forks_draw_their_own_cryptographic_randomness(tine, vm, playwright):
    assert "AuthenticAMD" in vm.output("grep vendor_id /proc/cpuinfo")
    drawn = draw(vm, playwright)

    for each in (*tine.fork(vm, count=2), vm):
        drawn += draw(each, playwright)

    assert len(set(drawn)) == len(drawn) == 12


@pytest.mark.suite("slow")
def test_new_browsers_share_no_random_state(tine, vm, playwright):
    drawn = []
    for each in vm, tine.create("browser", *EPYC):
        playwright.attach(each)
        drawn += [playwright("return await page.evaluate(() => Math.random())"),
                  each.output("curl -sS 127.0.0.1:9222/json/version | grep webSocket")]

    assert len(set(drawn)) == 4


def test_a_cpu_model_that_cannot_be_had_is_refused(tine):
    for model in "2", "pentium", "EPYC,vendor=x":
        assert f"no 64-bit CPU model '{model}'" in tine.refuses("create", "--cpu", model)
    assert "add --cold" in tine.refuses("create", "started", "--cpu", "Westmere")
    assert tine.create("started", "--cpu", "epyc").inspect()["machine"]["cpu_model"] == "EPYC"


def test_chromium_trusts_the_authority_for_secrets(tine, playwright, tmp_path, monkeypatch):
    certificate = certify(tmp_path / "site.pem", HOST)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.heard, server.folder = [], None
    with contextlib.ExitStack() as stack:
        stack.enter_context(serving(server))
        monkeypatch.setitem(tine.environment, "SSL_CERT_FILE", str(certificate))
        tine.run("engine", "stop")
        stack.callback(tine.run, "engine", "stop")
        tine.run("secret", "set", "TOKEN", input="the-real-value")
        stack.callback(tine.run, "secret", "rm", "TOKEN")
        vm = tine.create("started", "--allow", HOST, "--secret", f"TOKEN@{HOST}")
        placeholder = vm.output("echo $TOKEN")

        playwright.attach(vm)
        echoed = playwright("await page.setExtraHTTPHeaders({Authorization});"
                            "return (await page.goto(url)).headers().heard",
                            Authorization=placeholder, url=f"https://{HOST}:{server.server_port}/")

    assert server.heard[0] == "the-real-value"
    assert echoed == placeholder


def test_a_screenshot_is_of_the_page_that_a_user_means(tine, vm, playwright, tmp_path):
    assert background(screenshot(vm)) == (255, 255, 255)
    playwright.attach(vm)
    playwright(
        "await page.goto('data:text/html,<body style=background:red;margin:0;height:2000px>');"
        "await page.evaluate(() => { document.title = 'A & B \\ud800' });"
        "second = await context.newPage(); await second.setContent("
        " '<title>Second</title><body style=\"background:blue\">');"
        "await context.newPage()")

    newest = screenshot(vm)
    whole = screenshot(vm, "--page", "A & B", "--full-page")
    summary = tine.json("screenshot", vm, "--page", "data:", "-o", tmp_path / "page.png")

    assert (newest.size, background(newest)) == ((1280, 720), (0, 0, 255))
    assert (whole.height, background(whole)) == (2000, (255, 0, 0))
    assert Image.open(tmp_path / "page.png").size == (summary["width"], summary["height"])
    assert summary["bytes"] == (tmp_path / "page.png").stat().st_size
    assert summary["page"]["title"].startswith("A & B")
    assert background(screenshot(vm, "--page", summary["page"]["id"])) == (255, 0, 0)
    assert "no page has 'Third'" in tine.refuses("screenshot", vm, "--page", "Third", "-o", "-")
    assert "cannot write /none/x.png" in tine.refuses("screenshot", vm, "-o", "/none/x.png")
    assert "needs -o FILE" in tine.refuses("screenshot", vm, status=2)

    with running_agent(tine, tmp_path) as agent:
        agent.connect(vm)
        image, caption = agent.step("call", "screenshot", {
            "vm": vm.name, "page": "A & B", "full_page": True})["content"]
    seen = Image.open(io.BytesIO(base64.b64decode(image["data"])), formats=["PNG"])
    assert (image["mimeType"], seen.height, background(seen)) == ("image/png", 2000, (255, 0, 0))
    assert caption["text"].startswith("title: A & B")

    playwright("await second.evaluate(() => { setTimeout(() => { for (;;); }) })")
    assert "no answer in 1 s" in wait_for(lambda: tine.run(
        "screenshot", vm, "--full-page", "--timeout", "1s", "-o", "/dev/null", status=None).stderr)

    vm.exec("pkill -KILL -f type=[r]enderer")
    assert "has crashed" in tine.refuses("screenshot", vm, "-o", tmp_path / "page.png")
    assert summary["bytes"] == (tmp_path / "page.png").stat().st_size


# Answers a request for the list with /run/list, and any other with /run/once or else /run/page.
FAKE_BROWSER = r"""
$server = IO::Socket::INET->new(LocalAddr => '127.0.0.1:9222', Listen => 5, ReuseAddr => 1);
$SIG{PIPE} = 'IGNORE';
while ($client = $server->accept) {
    $name = <$client> =~ /list/ ? 'list' : 'page';
    $name eq 'page' && open(FILE, '/run/once') ? unlink '/run/once' : open FILE, "/run/$name";
    print $client <FILE>;
    push @clients, $client;
}"""
ONE_PAGE = b'[{"type": "page", "id": "1"}]'
UPGRADED = b"HTTP/1.1 101 OK\r\n\r\n"


def listing(body):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def replying(message):
    return UPGRADED + bytes([0x81, len(message)]) + message


def test_python_sees_a_page_and_its_last_input_arrives(tine, vm, sdk):
    with sdk.Client(home=tine.home) as client:
        browser = client.get_vm(vm.name)
        with browser.view() as view:
            frame = next(event.frame for event in view if event.frame)
            view.navigate("about:blank#last")

        wait_for(lambda: browser.screenshot().page.url == "about:blank#last")
    assert Image.open(io.BytesIO(frame.jpeg), formats=["JPEG"]).size == (1280, 720)


@pytest.mark.suite("slow")
def test_a_vm_without_a_proper_browser_gets_a_clear_error(tine, vm):
    engine = tine.engine_pid()
    vm.exec("systemctl stop browser")
    for verb in ("screenshot", "-o", "-"), ("view",):
        assert "'main': no browser listens on its port 9222" in tine.refuses(*verb, vm)
        assert "nobody" in tine.refuses(*verb, "nobody")

    tine.run("exec", vm, "-d", "--", "perl", "-MIO::Socket::INET", "-e", FAKE_BROWSER)
    wait_for(lambda: vm.succeeds("ss -ltn | grep 9222"))
    for name, content, complaint in [
        ("list", b"SSH-2.0\r\n\r\n", "is no browser"),
        ("list", b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "too long"),
        ("list", listing(b"[" * 100_000), "too complex"),
        ("list", listing(b"[]"), "no page open"),
        ("list", listing(ONE_PAGE), None),
        ("page", b"HTTP/1.1 500 No\r\n\r\n", "no longer has the page"),
        ("page", UPGRADED + b"\x81\x7f" + (1 << 40).to_bytes(8, "big"), "longer than 32 MiB"),
        ("page", replying(b'{"id": 3, "result": {"data": "AAAA"}}'), "not a PNG"),
        ("page", replying(rb'{"id": 3, "error": {"message": "a\nb"}}'), r"browser says: a\nb"),
    ]:
        vm.exec(f"cat > /run/{name}", "-i", input=content + b" ", text=False)
        if complaint:
            assert complaint in tine.refuses("screenshot", vm, "-o", "-")

    # A capture that a navigation overtakes is tried again, and so meets the last answer above.
    for message in (b'{"method": "Page.frameNavigated"}',
                    b'{"id": 3, "error": {"message": "Not attached to an active page"}}'):
        vm.exec("cat > /run/once", "-i", input=replying(message), text=False)
        assert r"says: a\nb" in tine.refuses("screenshot", vm, "-o", "-")

    tine.run("suspend", vm)
    assert r"says: a\nb" in tine.refuses("screenshot", vm, "-o", "-")
    assert tine.engine_pid() == engine


@pytest.fixture
def view(tine, vm):
    """The address that `tine view` prints."""
    with tine.spawn("view", vm, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            kill(process.pid)
        assert process.stderr.read() == ""


def fetch(url, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse()


def test_the_view_admits_only_its_own_address(tine, vm, view):
    url = urllib.parse.urlsplit(view)
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
               "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}
    wrong = f"/{'0' * 32}/"

    assert url.hostname == "127.0.0.1"
    assert fetch(url, url.path).status == 200
    assert fetch(url, url.path).headers["Referrer-Policy"] == "no-referrer"
    assert fetch(url, url.path + "socket", **upgrade).status == 101
    for path in "/", wrong, "/view.js":
        assert fetch(url, path).status == 403
    for path in "/socket", wrong + "socket":
        assert fetch(url, path, **upgrade).status == 403
    for header in {"Host": "example.com"}, {"Origin": "http://example.com"}:
        assert fetch(url, url.path, **header).status == 403
        assert fetch(url, url.path + "socket", **upgrade, **header).status == 403
    assert "in use" in tine.refuses("view", vm, "--port", url.port)


# `viewer` is the view's page in the host's Chromium, whose window is too small for the picture.
OPEN_VIEW = """
    const host = await chromium.launch({executablePath, timeout, args: [
        '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1']});
    viewer = await host.newPage({viewport: {width: 1000, height: 700},
                                 permissions: ['clipboard-write']});
    viewer.setDefaultTimeout(timeout);
    await viewer.goto(view);
    click = async selector => {
        const target = await page.locator(selector).boundingBox();
        const box = await viewer.locator('#screen').boundingBox();
        const scale = box.width / 1280;
        await viewer.mouse.click(box.x + (target.x + target.width / 2) * scale,
                                 box.y + (target.y + target.height / 2) * scale);
    };
    awaitColour = colour => viewer.waitForFunction(colour => {
        const canvas = document.querySelector('#screen').getContext('2d');
        const {data} = canvas.getImageData(999, 600, 1, 1);
        return [...colour, 255].every((value, i) => Math.abs(data[i] - value) < 9);
    }, colour, {polling: 200});
    awaitAddress = url => viewer.waitForFunction(
        url => document.querySelector('#address').value == url, url, {polling: 200});
    await awaitColour([255, 255, 255]);
"""


@pytest.mark.suite("slow")
def test_a_person_logs_in_through_the_view(tine, vm, view, shop, playwright, tmp_path):
    playwright.attach(vm)  # only to find where things are, and to see what became of the input
    playwright(OPEN_VIEW, view=view, executablePath=shutil.which("chromium"), timeout=TIMEOUT_MS)

    playwright("""
        await viewer.fill('#address', url);
        await viewer.keyboard.press('Enter');
        await click('[name=user]');
        await viewer.keyboard.type('wrong');
        await viewer.keyboard.press('Control+a');
        await viewer.keyboard.type('Adax');
        await viewer.keyboard.press('Backspace');
        await viewer.keyboard.insertText(' 李');
        await viewer.keyboard.press('Tab');
        await viewer.evaluate(() => navigator.clipboard.writeText('sesame'));
        await viewer.keyboard.press('Control+v');
        await viewer.keyboard.press('Enter');
        await click('[value=green]');
        await awaitColour([0, 128, 0]);
        await awaitAddress(url + 'order');
        await viewer.screenshot({path});""", url=shop.url, path=str(tmp_path / "view.png"))
    assert shop.orders == [("Ada 李", "green", "")]

    assert playwright("""
        await viewer.click('[aria-label=Back]');
        await awaitAddress(url);
        await page.evaluate(() => { document.body.style.height = '5000px' });
        await click('h1');
        await viewer.mouse.wheel(0, 300);
        await page.waitForFunction(() => scrollY == 300);

        page.on('dialog', () => {});
        const answer = page.evaluate(() => prompt('<b>Code?</b>'));
        await viewer.getByText('<b>Code?</b>').waitFor();
        await viewer.fill('#reply', '1234');
        await viewer.keyboard.press('Enter');
        return answer;""", url=shop.url) == "1234"

    # It follows a window that opens, goes where it is sent, and leaves one that closes.
    playwright("""
        await page.evaluate(() => {
            document.body.style.background = 'red';
            popup = open();
            popup.document.body.style.background = 'blue';
        });
        await awaitColour([0, 0, 255]);
        await viewer.selectOption('#pages', {index: 1});
        await awaitColour([255, 0, 0]);
        await viewer.selectOption('#pages', {index: 0});
        await awaitColour([0, 0, 255]);
        await page.evaluate(() => popup.close());
        await awaitColour([255, 0, 0]);""")

    tine.run("suspend", vm)
    playwright("await viewer.getByText('suspended').waitFor()")
    tine.run("resume", vm)
    playwright.attach(vm)
    playwright("await page.evaluate(() => { document.body.style.background = 'blue' });"
               "await awaitColour([0, 0, 255])")
