"""Rewrites the marked tables of the results pages: `python -m experiments.tables`."""

from experiments.tables.pages import PAGES, rendered

missing = []
for page in PAGES:
    try:
        page.write_text(rendered(page), encoding="utf-8")
    except FileNotFoundError as error:
        missing.append(f"{page.name} needs {error.filename}. Run the page's command for it.")
if missing:
    raise SystemExit("\n".join(missing))
