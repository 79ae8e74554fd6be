"""The inside of the QuPath process: Java, started by Paquo, with our Groovy classes compiled into it.

It answers each line of JSON from qpbridge.qupath.session with another.
"""

import functools
import hashlib
import json
import os
import queue
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any, TextIO

import platformdirs
from jpype import JClass, JException
from paquo.jpype_backend import start_jvm

from qpbridge.qupath.install import paquo_settings, require_installation, script_path

_IDLE_SECONDS = 120  # after which the last image's objects are dropped
# For one thread that builds a large graph and drops it. The user's own options come later, and win.
_JAVA_OPTIONS = [
    "-Djava.awt.headless=true",
    "-XX:-ShrinkHeapInSteps",
    "-Xmn64m",
    "-XX:MinHeapFreeRatio=10",
    "-XX:MaxHeapFreeRatio=20",
]


def serve() -> None:
    requests, answers = (os.fdopen(os.dup(number), mode) for number, mode in enumerate("rw"))
    with Path(os.devnull).open("r+") as nowhere:  # whatever Java prints must not pass for an answer
        os.dup2(nowhere.fileno(), 0)
        os.dup2(nowhere.fileno(), 1)
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests, lines], daemon=True).start()
    while True:
        try:
            print(json.dumps(answer(*json.loads(lines.get(timeout=_IDLE_SECONDS)))), file=answers, flush=True)
        except queue.Empty:
            if _class_loader.cache_info().currsize:
                groovy_class("DataFile").forget()


def _listen(requests: TextIO, lines: queue.SimpleQueue[str]) -> None:
    for line in requests:
        lines.put(line)
    os._exit(0)  # at once: a command that was killed must not go on writing


def answer(class_name: str, method: str, *arguments: str) -> dict[str, Any]:
    try:
        return {"result": json.loads(str(getattr(groovy_class(class_name), method)(*arguments)))}
    except (OSError, RuntimeError) as error:
        return {"refused": False, "error": f"QuPath did not start ({error}). Run `qpbridge doctor`."}
    except JException as error:
        messages = {
            "Refusal": str(error.getMessage()),
            "java.lang.OutOfMemoryError": "QuPath ran out of memory. Raise `java_opts` in .paquo.toml.",
        }
        kind = str(error.getClass().getName())
        return {
            "refused": kind == "Refusal",
            "error": messages.get(kind, f"QuPath failed on {arguments[0]}: {error}"),
        }


def groovy_class(name: str) -> Any:
    """One from import_results.groovy or ObjectColumns.groovy."""
    return JClass(name, loader=_class_loader())


@functools.cache
def _class_loader() -> Any:
    options = paquo_settings()
    theirs = [*options["java_opts"], os.environ.get("JAVA_TOOL_OPTIONS", "")]
    # Java allows only one collector.
    collector = [] if any("GC" in option for option in theirs) else ["-XX:+UseSerialGC"]
    start_jvm(finder_kwargs=options | {"java_opts": [*_JAVA_OPTIONS, *collector, *options["java_opts"]]})
    JClass("org.slf4j.LoggerFactory").getLogger("ROOT").setLevel(JClass("ch.qos.logback.classic.Level").OFF)
    url = JClass("java.io.File")(str(_compiled_classes())).toURI().toURL()
    return JClass("java.net.URLClassLoader")([url], JClass("qupath.lib.io.PathIO").class_.getClassLoader())


def _compiled_classes() -> Path:
    """Compiling takes seconds, so it is done once for each QuPath and each version of the sources."""
    sources = [script_path("import_results"), Path(__file__).with_name("ObjectColumns.groovy")]
    key = hashlib.sha256(b"".join(source.read_bytes() for source in [*sources, Path(__file__)])).hexdigest()
    cache = platformdirs.user_cache_path("qpbridge", ensure_exists=True)
    classes = cache / f"qupath-{require_installation().version}-{key[:16]}.jar"
    if not classes.exists():
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            configuration = JClass("org.codehaus.groovy.control.CompilerConfiguration")()
            configuration.setTargetDirectory(f"{draft}/classes")
            configuration.setSourceEncoding("UTF-8")
            # Without invokedynamic, the classes start sooner.
            configuration.getOptimizationOptions().put("indy", JClass("java.lang.Boolean").FALSE)
            compiler = JClass("org.codehaus.groovy.control.CompilationUnit")(configuration)
            for source in sources:
                compiler.addSource(JClass("java.io.File")(str(source)))
            compiler.compile()
            Path(shutil.make_archive(f"{draft}/all", "zip", f"{draft}/classes")).replace(classes)
    return classes


if __name__ == "__main__":
    serve()
