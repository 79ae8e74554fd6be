"""One local file in headless Chromium, driven over its DevTools pipe."""

import base64
import json
import subprocess
import tempfile
from contextlib import contextmanager

# Chromium reads commands from descriptor 3, and answers on 4.
PIPED = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
OPTIONS = "--headless --no-sandbox --disable-gpu --disable-background-networking --remote-debugging-pipe"
KEYS = {"Enter": 13, "Escape": 27, "ArrowLeft": 37, "ArrowRight": 39, "ArrowDown": 40}


class Page:
    def __init__(self, process):
        self.process, self.events, self.unread, self.count, self.session = process, [], b"", 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def receive(self):
        parts = [self.unread]
        while b"\0" not in parts[-1]:
            parts.append(self.process.stdout.read1())
            assert parts[-1], "Chromium ended"
        message, _, self.unread = b"".join(parts).partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.count += 1
        request = {"id": self.count, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.count:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while self.value("location.protocol + document.readyState") != "file:complete":
            self.value("new Promise((done) => setTimeout(done, 50))")

    def value(self, expression):
        found = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def click(self, selector):
        x, y = self.value(
            f"{{ const it = document.querySelector({json.dumps(selector)});"
            "it.scrollIntoView({block: 'center'});"
            "const box = it.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }"
        )
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def press(self, key):
        pressed = {"key": key, "windowsVirtualKeyCode": KEYS[key]}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **pressed)
        self.call("Input.dispatchKeyEvent", type="keyUp", **pressed)

    def pdf(self):
        return base64.b64decode(self.call("Page.printToPDF")["data"])

    @property
    def complaints(self):
        """All that reached the console, which includes what the page's policy refused."""
        kinds = "Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled"
        return [event["params"] for event in self.events if event.get("method") in kinds]


@contextmanager
def chromium():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = ["timeout", "300", "chromium", *OPTIONS.split(), f"--user-data-dir={profile}"]
        with subprocess.Popen([*PIPED, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield Page(process)  # it ends when its pipe closes
