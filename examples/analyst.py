"""An analyst in the sandbox: it reads a CSV file, asks a database, joins the two and answers with a chart.

    pip install . pandas matplotlib
    python examples/analyst.py

The model is scripted, so this needs no key. The files and the chart are left in the folder `analysis`.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from smolagents import ChatMessage, CodeAgent, Model, tool

import loudly

SALES = "shop,amount\n1,120.5\n2,80\n3,45.25\n1,30\n3,200\n"
SHOPS = """
create table shops (shop integer, region text);
insert into shops values (1, 'north'), (2, 'south'), (3, 'south');
"""
STEPS = [
    "import pandas as pd\nsales = pd.read_csv(sales_file)\nprint(sales)",
    'rows = sql("select * from shops")\nshops = pd.DataFrame([dict(row) for row in rows])\nprint(shops)',
    'totals = sales.merge(shops).groupby("region")["amount"].sum()\nprint(totals.to_dict())',
    "import matplotlib.pyplot as plt\nfigure, axes = plt.subplots(figsize=(5, 3))\n"
    'axes.bar(totals.index, totals)\naxes.set_title("Sales by region")\nfinal_answer(figure)',
]


@tool
def sql(query: str) -> list:
    """Asks the database, which has the table shops(shop, region).

    Args:
        query: A SELECT statement.
    """
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SHOPS)
        database.row_factory = sqlite3.Row
        return database.execute(query).fetchall()


class Scripted(Model):
    """Stands where your model would."""

    def generate(self, messages, **_):
        done = sum(message.role == "assistant" for message in messages)
        return ChatMessage(role="assistant", content=f"<code>\n{STEPS[done]}\n</code>")


def analyse(folder, sandbox=True):
    """Returns the agent, and its chart: an image from the sandbox, and the figure itself without."""
    folder = Path(folder).resolve()
    folder.mkdir(exist_ok=True)
    (folder / "sales.csv").write_text(SALES)
    agent = CodeAgent([sql], Scripted(), additional_authorized_imports=["pandas", "matplotlib.*"])
    loudly.watch(agent, job="analyst", sandbox=sandbox, workspace=folder)
    variables = {"sales_file": str(folder / "sales.csv")}
    return agent, agent.run("Chart the sales by region.", additional_args=variables)


if __name__ == "__main__":
    _, chart = analyse("analysis")
    chart.to_raw().save("analysis/sales.png")
    print("The chart is in analysis/sales.png. See the run: loudly show last")
