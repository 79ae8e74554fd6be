"""The inside of the QuPath process: Java, started by Paquo, with our Groovy classes compiled into it."""

import functools
import hashlib
import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from qpbridge.errors import InputError, QuPathError
from qpbridge.qupath.install import require_installation, script_path

# Our work is one thread that builds a large graph and drops it. Options of the user's come later, and win.
_JAVA_OPTIONS = [
    "-Djava.awt.headless=true",
    "-XX:+UseSerialGC",
    "-XX:-ShrinkHeapInSteps",
    "-Xmn64m",
    "-Xss16m",
]


def end_with(parent: int) -> None:
    """A command that was killed must not go on writing. On Windows the write finishes, under its lock."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    if sys.platform != "win32":
        threading.Thread(target=watch, daemon=True).start()


def call(class_name: str, method: str, *arguments: str) -> str:
    """Call a static method of import_results.groovy or ObjectColumns.groovy."""
    import jpype

    try:
        return str(getattr(jpype.JClass(class_name, loader=_class_loader()), method)(*arguments))
    except jpype.JException as error:
        kind = str(error.getClass().getName())
        if kind == "Refusal":
            raise InputError(str(error.getMessage())) from None
        if kind == "java.lang.OutOfMemoryError":
            raise QuPathError("QuPath ran out of memory. Raise it with `java_opts` in .paquo.toml.") from None
        raise QuPathError(f"QuPath failed on {arguments[0]}: {error}") from RuntimeError(error.stacktrace())


@functools.cache
def _class_loader() -> Any:
    from jpype import JClass
    from paquo._config import settings, to_kwargs
    from paquo.jpype_backend import start_jvm

    if sys.platform == "linux":
        os.environ["LC_ALL"] = (
            "C.UTF-8"  # under a locale that is not installed, Java loses umlauts in file names
        )
    options = to_kwargs(settings)
    try:
        start_jvm(finder_kwargs=options | {"java_opts": [*_JAVA_OPTIONS, *options["java_opts"]]})
    except (OSError, RuntimeError) as error:
        raise QuPathError(f"QuPath's Java did not start ({error}). Run `qpbridge doctor`.") from error
    JClass("org.slf4j.LoggerFactory").getLogger("ROOT").setLevel(JClass("ch.qos.logback.classic.Level").OFF)
    url = JClass("java.io.File")(str(_compiled_classes())).toURI().toURL()
    return JClass("java.net.URLClassLoader")([url], JClass("qupath.lib.io.PathIO").class_.getClassLoader())


def _compiled_classes() -> Path:
    """Compiling takes seconds, so it is done once for each QuPath and each version of the sources."""
    import platformdirs
    from jpype import JClass

    sources = [script_path("import_results"), Path(__file__).with_name("ObjectColumns.groovy")]
    key = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
    cache = platformdirs.user_cache_path("qpbridge", ensure_exists=True)
    classes = cache / f"qupath-{require_installation().version}-{key}.jar"
    if not classes.exists():
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            configuration = JClass("org.codehaus.groovy.control.CompilerConfiguration")()
            configuration.setTargetDirectory(f"{draft}/classes")
            configuration.setSourceEncoding("UTF-8")
            compiler = JClass("org.codehaus.groovy.control.CompilationUnit")(configuration)
            for source in sources:
                compiler.addSource(JClass("java.io.File")(str(source)))
            compiler.compile()
            Path(shutil.make_archive(f"{draft}/all", "zip", f"{draft}/classes")).replace(classes)
    return classes
