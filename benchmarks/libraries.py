"""Tries the libraries that analysts import most in the sandbox, each on a small piece of real work.

    python benchmarks/libraries.py [LIBRARY ...]

Each job runs in a plain Python and in a sandbox, and the results must match. Then a step is undone, and the
job must give that result again. Run it as root and as an ordinary user. Missing ones are skipped:

    pip install altair beautifulsoup4 duckdb lightgbm matplotlib networkx numba numpy openpyxl pandas pillow \
        plotly polars pyarrow scikit-learn scipy seaborn sqlalchemy statsmodels xgboost
"""

import os
import subprocess
import sys
import tempfile
import textwrap
from importlib import metadata

from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError
from loudly.sandbox.policy import Policy

SALES = """
import pandas
sales = pandas.DataFrame({"shop": list("abcd") * 500, "units": range(2000)})
"""
POINTS = """
import numpy
x = numpy.random.default_rng(0).normal(size=(400, 4))
y = (x[:, 0] + x[:, 1] > 0).astype(int)
"""
# By distribution: the data, and the job, which sets `result`.
JOBS = {
    "numpy": (POINTS, "numpy.save('x', x); result = numpy.linalg.svd(numpy.load('x.npy', 'r'))[1].round(3)"),
    "pandas": (
        SALES,
        """
        sales["day"] = pandas.date_range("2024-01-01", periods=2000, freq="h", tz="Europe/Paris")
        sales.to_csv("sales.csv.gz")
        sales.to_parquet("sales.parquet")
        both = pandas.read_csv("sales.csv.gz").merge(pandas.read_parquet("sales.parquet"), on="units")
        result = both.groupby("shop_x").units.sum().to_dict()
        """,
    ),
    "scipy": (
        POINTS,
        """
        from scipy import fft, optimize, spatial, stats
        result = [
            round(stats.ttest_ind(x[:, 0], x[:, 1]).pvalue, 4),
            optimize.linprog([1, 2], bounds=(1, 5)).fun,
            spatial.KDTree(x).query(x[:3], k=2, workers=2)[1],
            abs(fft.fft2(x, workers=2)).max().round(3),
        ]
        """,
    ),
    "matplotlib": (
        POINTS,
        """
        import matplotlib.pyplot as plt
        plt.figure().gca().hist(x[:, 0], label=r"$\\alpha$")
        plt.legend()
        plt.savefig("chart.pdf")
        plt.savefig("chart.png")
        result = plt.imread("chart.png").shape
        """,
    ),
    "seaborn": (
        SALES,
        """
        import seaborn
        chart = seaborn.catplot(sales, x="shop", y="units", kind="box")
        chart.savefig("chart.png")
        result = chart.ax.get_xlabel()
        """,
    ),
    "plotly": (
        SALES,
        """
        import plotly.express
        plotly.express.bar(sales, x="shop", y="units").write_html("chart.html", div_id="chart")
        result = len(open("chart.html", "rb").read())
        """,
    ),
    "altair": (
        SALES,
        """
        import altair
        chart = altair.Chart(sales).mark_bar().encode(x="shop", y="sum(units)")
        chart.save("chart.html")
        result = chart.to_dict()["encoding"]
        """,
    ),
    "scikit-learn": (
        POINTS,
        """
        from sklearn import cluster, ensemble, model_selection, neighbors
        forest = ensemble.RandomForestClassifier(10, n_jobs=2, random_state=0)
        result = [
            round(cluster.KMeans(3, random_state=0).fit(x).inertia_),
            neighbors.KNeighborsClassifier().fit(x, y).score(x, y),
            ensemble.HistGradientBoostingClassifier(max_iter=5).fit(x, y).score(x, y),
            model_selection.cross_val_score(forest, x, y, cv=2, n_jobs=-1),
        ]
        """,
    ),
    "statsmodels": (
        POINTS,
        """
        import statsmodels.api as sm
        result = sm.OLS(y, x).fit().params.round(3), sm.tsa.ARIMA(x[:, 0]).fit().forecast().round(3)
        """,
    ),
    "xgboost": (POINTS, "import xgboost; result = xgboost.XGBClassifier(n_jobs=2).fit(x, y).score(x, y)"),
    "lightgbm": (
        POINTS,
        "import lightgbm; result = lightgbm.LGBMClassifier(n_jobs=2, verbose=-1).fit(x, y).score(x, y)",
    ),
    "polars": (
        SALES,
        """
        import polars
        polars.from_pandas(sales).write_parquet("sales.parquet")
        result = polars.scan_parquet("sales.parquet").group_by("shop").sum().sort("shop").collect().rows()
        """,
    ),
    "pyarrow": (
        SALES,
        """
        import pyarrow.dataset, pyarrow.parquet
        pyarrow.parquet.write_table(pyarrow.table(sales), "sales.parquet")
        table = pyarrow.dataset.dataset("sales.parquet").to_table()
        result = table.group_by("shop").aggregate([("units", "sum")]).sort_by("shop").to_pylist()
        """,
    ),
    "duckdb": (
        SALES,
        """
        import duckdb
        duckdb.sql("copy sales to 'sales.parquet'")
        with duckdb.connect("sales.db") as database:
            database.sql("create or replace table t as from 'sales.parquet'")
            result = database.sql("select shop, sum(units) from t group by 1 order by 1").fetchall()
        """,
    ),
    "sqlalchemy": (
        SALES,
        """
        import sqlalchemy
        engine = sqlalchemy.create_engine("sqlite:///sales.db")
        sales.to_sql("sales", engine, if_exists="replace")
        result = pandas.read_sql("select sum(units) from sales", engine).values
        """,
    ),
    "openpyxl": (SALES, "sales.to_excel('sales.xlsx'); result = pandas.read_excel('sales.xlsx').units.sum()"),
    "pillow": (
        "",
        """
        from PIL import Image, ImageDraw
        image = Image.new("RGB", (80, 40))
        ImageDraw.Draw(image).text((2, 2), "sales")
        image.save("image.jpg")
        result = Image.open("image.jpg").resize((8, 4)).getextrema()
        """,
    ),
    "beautifulsoup4": ("", "import bs4; result = bs4.BeautifulSoup('<td>7<b>8', 'html.parser').td.text"),
    "networkx": ("", "import networkx as nx; result = round(nx.pagerank(nx.karate_club_graph())[0], 4)"),
    "numba": (
        POINTS,
        "import numba; result = round(numba.njit(parallel=True)(lambda a: (a * a).sum())(x), 3)",
    ),
}


def outside(code: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", f"{code}\nprint(repr(result), end='')"]
        variables = {"HOME": folder, "MPLBACKEND": "Agg", "PATH": os.defpath}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise ChildProcessError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout


def verdict(code: str) -> str:
    try:
        expected = outside(code)
    except ChildProcessError as error:
        return f"NOT TRIED: it fails outside the sandbox: {error}"
    with Box(Policy(imports=("*",), max_seconds=120)) as box:
        try:
            first = box.run(f"{code}\nrepr(result)")
            try:
                box.run("import os; os._exit(1)")
            except CodeError as error:
                restarted = "restarted" in str(error)
            second = box.run(f"{code}\nrepr(result)")
        except CodeError as error:
            return f"FAILS: {error}"
    if not expected == first.value == second.value:
        return f"FAILS: {expected} outside, {first.value} inside, {second.value} after an undone step"
    printed = f"; it printed {first.prints[:300]!r}" if first.prints else ""
    return f"works{'; an undone step restarts Python' if restarted else ''}{printed}"


def version(library: str) -> str:
    found = (*metadata.distributions(name=library), *metadata.distributions(name=f"{library}-cpu"))
    return found[0].version if found else ""


def main() -> None:
    print(f"Python {sys.version.split()[0]}, user {os.getuid()}")
    all_work = True
    for library in sys.argv[1:] or JOBS:
        data, job = JOBS[library]
        if not version(library):
            print(f"{library:15} skipped: `pip install {library}`")
            continue
        said = verdict(data + textwrap.dedent(job))
        all_work &= said.startswith("works")
        print(f"{library:15} {version(library):10} {said}", flush=True)
    sys.exit(not all_work)


if __name__ == "__main__":
    main()
