from countermove.cli import app

app(prog_name="countermove")
