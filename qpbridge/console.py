"""Where progress and messages go. Users' text is never read as markup."""

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
