"""The examples that end each command's help."""

EXAMPLES = {
    "demo": ["", "--method xu2019 --no-effect --out null-demo"],
    "init": [
        '"my project" --clinical patients.xlsx --map TMA1.csv --outcome Response',
        'slides --method yin2020 --patient-pattern "^(P[0-9]+)_" --clinical patients.csv',
        "cells.csv --units um --field-size 800,800 --clinical patients.csv --time Months --event Status",
    ],
    "check": ["study.toml"],
    "run": ["study.toml", "study.toml --workers 4 --no-write-back", "study.toml --scheduler 127.0.0.1:8786"],
    "predict": ['results/model "new project" --clinical new.xlsx --out predicted'],
    "cache": ["study.toml", "study.toml --unused", "study.toml --clear"],
    "dearray": ["slides --out cores"],
    "detect": ["field.png --stain hdab --pixel-size 0.5 --out cells"],
    "register": ["he.png ki67.png --points landmarks.csv --out registered"],
    "features": [
        '"my project" --sets morphology,populations --out features.csv',
        "cells.csv --units um --field-size 800,800 --out features.csv",
    ],
    "model": ["features.csv --target outcome --patient patient --out model"],
    "survival": ["patients.csv --time Months --event Status --group Stage --out survival"],
    "export": ['"my project" --out cells.parquet'],
    "import": ['"my project" scores.csv --columns score'],
    "undo": ['"my project"'],
    "scripts": ['"my project"'],
    "doctor": [""],
}


def examples(command: str) -> str:
    lines = [f"  qpbridge {command} {arguments}".rstrip() for arguments in EXAMPLES.get(command, ())]
    return "\n".join(["\b", "Examples:", *lines])  # the first line keeps Click from rewrapping the rest
