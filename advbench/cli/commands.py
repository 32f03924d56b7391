"""The commands. Each imports its work late, so that `--help` and a typo answer at once."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from advbench.cli.options import (
    DataName,
    Drop,
    FitData,
    Label,
    Mean,
    ModelName,
    Out,
    Outliers,
    Seed,
    Size,
    Std,
    Target,
    ThreatText,
    Weights,
    bound,
    names,
    numbers,
    pairs,
)

app = typer.Typer(
    help="Attack a classifier, then measure its calibration and OOD scores.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="By default, a new folder in reports/.")] = None,
) -> None:
    """Train two small CNNs on MNIST digits, attack both and write a report."""
    from advbench.cli.tables import show_runs
    from advbench.studies.demo import demo

    show_runs(*demo(out))


@app.command("eval")
def evaluate(
    model: ModelName,
    data: DataName,
    threat: ThreatText,
    out: Out,
    attack: Annotated[
        list[str] | None, Option(help="Such as pgd:steps=100; may be repeated. Default: auto.")
    ] = None,
    limit: Annotated[int | None, Option(help="Take a seeded, stratified subset.")] = None,
    first: Annotated[int | None, Option(help="Take the first examples.")] = None,
    seed: Seed = 0,
    weights: Weights = None,
    mean: Mean = None,
    std: Std = None,
    target: Target = None,
    verdict_only: Annotated[
        bool, Option("--verdict-only", help="Stop at each first break; skip the scores.")
    ] = False,
    surrogate: Annotated[
        list[str] | None, Option(help="A model to make transfer attacks on; may be repeated.")
    ] = None,
    fit_data: FitData = None,
    outliers: Outliers = None,
    held_out: Annotated[str | None, Option(help="Data for thresholds and the temperature.")] = None,
    detector: Annotated[
        list[str] | None, Option(help="Such as knn:k=10; may be repeated. Default: all.")
    ] = None,
    goal: Annotated[
        list[str] | None,
        Option(help="Such as evade, foreign:knn or miscalibrate; may be repeated."),
    ] = None,
    corruptions: Annotated[
        list[str] | None, Option(help="all, fog,snow:3, or the folder of a published set.")
    ] = None,
    member: Annotated[
        list[str] | None, Option(help="A further model, to form an ensemble; may be repeated.")
    ] = None,
    wrapper: Annotated[
        list[str] | None,
        Option(help="A defence such as jpeg or smooth:sigma=0.5; may be repeated."),
    ] = None,
    certify: Annotated[bool, Option("--certify", help="Also prove robustness.")] = False,
    encoder: Annotated[
        str | None, Option(help="A model whose features feed the detectors.")
    ] = None,
    watcher: Annotated[
        list[str] | None, Option(help="A trained autoencoder, vae or flow; may be repeated.")
    ] = None,
    known_outliers: Annotated[
        str | None, Option(help="Outliers for few_shot to learn from.")
    ] = None,
    recall: Annotated[float, Option(help="Where a detector's FPR is read.")] = 0.95,
    false_alarms: Annotated[float, Option(help="The share of clean examples flagged.")] = 0.05,
    features: Annotated[str | None, Option(help="The layer that feeds the detectors.")] = None,
    classes: Annotated[str | None, Option(help="The model's outputs in order: cat,dog.")] = None,
    size: Size = None,
    crop: Annotated[
        float | None, Option(help="The share to keep of a scaled image: 0.875.")
    ] = None,
    label: Label = None,
    drop: Drop = None,
    bounds: Annotated[
        tuple[str, str], Option(help="The valid inputs: numbers, or min and max of each feature.")
    ] = ("0", "1"),
    ranges: Annotated[
        list[str] | None, Option("--range", help="One column's bounds: age=18:99; may be repeated.")
    ] = None,
    budget: Annotated[
        list[str] | None, Option(help="How far one column may move: age=2; may be repeated.")
    ] = None,
    frozen: Annotated[
        list[str] | None, Option(help="Columns that may not change: age,sex.")
    ] = None,
    export: Annotated[
        list[str] | None, Option(help="Also save the examples as png, npz or parquet.")
    ] = None,
    check: Annotated[bool, Option(help="Stop if clean accuracy shows a mistake.")] = True,
    batch_size: Annotated[int | None, Option(help="Rows per call of the model.")] = None,
) -> None:
    """Attack a model on a data set and write a report."""
    from advbench.cli.tables import show_runs
    from advbench.studies.study import Study

    study = Study(
        data,
        threat,
        model,
        attacks=attack or None,
        weights=weights,
        mean=numbers("--mean", mean),
        std=numbers("--std", std),
        limit=limit,
        first=first,
        target=target,
        surrogates=surrogate or [],
        fit_data=fit_data,
        outliers=outliers or [],
        held_out=held_out,
        detectors=detector or None,
        goals=names(goal),
        corruptions=[
            one
            for text in corruptions or ()
            for one in ([text] if Path(text).is_dir() else names([text]))
        ],
        members=member or [],
        wrappers=wrapper or None,
        certify=certify,
        encoder=encoder,
        watchers=watcher or [],
        known_outliers=known_outliers,
        recall=recall,
        false_alarms=false_alarms,
        features=features,
        classes=None if classes is None else names([classes]),
        size=size,
        crop=crop,
        label=label,
        drop=names(drop),
        bounds=tuple(map(bound, bounds)),
        ranges={name: list(map(bound, ends.split(":"))) for name, ends in pairs(ranges).items()},
        budgets=pairs(budget) or None,
        frozen=names(frozen),
        export=names(export),
        check=check,
        verdict_only=verdict_only,
        seed=seed,
        batch_size=batch_size,
    )
    show_runs([study.run(out)], out / "report.html")


@app.command()
def run(
    config: Annotated[Path, Argument(help="A TOML file, or the name of a shipped one.")],
    out: Annotated[Path | None, Option(help="By default, reports/ and the config's name.")] = None,
    data: Annotated[str | None, Option(help="In place of the config's data.")] = None,
    train_data: Annotated[str | None, Option(help="In place of its training data.")] = None,
    model: Annotated[str | None, Option(help="In place of its model, or of training one.")] = None,
    fit_data: FitData = None,
    outliers: Outliers = None,
) -> None:
    """Run the study that a config file describes."""
    from advbench.config import read_config

    replaced = {"data": data, "model": model, "fit_data": fit_data, "outliers": outliers or None}
    settings, out = read_config(config, train_data, **replaced), out or Path("reports", config.stem)
    from advbench.cli.tables import show_defenses, show_matrix, show_runs
    from advbench.studies.series import run_config

    result = run_config(settings, out)
    if isinstance(result, list):
        show_runs(result, out / "report.html")
    elif isinstance(result, dict):
        show_defenses(result, out / "report.html")
    else:
        show_matrix(result, out / "report.html")


@app.command()
def fool(
    model: ModelName,
    out: Out,
    shape: Annotated[str | None, Option(help="Height, width, channels: 28,28,1.")] = None,
    method: Annotated[
        list[str] | None, Option(help="gradient or evolution. Default: both.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="A class; may be repeated. Default: all.")
    ] = None,
    confidence: float = 0.99,
    queries: Annotated[int, Option(help="The most for one image.")] = 20_000,
    seed: Seed = 0,
    weights: Weights = None,
    mean: Mean = None,
    std: Std = None,
) -> None:
    """Grow images from noise that the model is sure about."""
    from advbench.cli.tables import show_fooling
    from advbench.models.loading import load_model
    from advbench.studies.fooling import fooling_images

    result = fooling_images(
        load_model(model, weights, numbers("--mean", mean), numbers("--std", std)),
        None if shape is None else list(map(int, numbers("--shape", shape) or ())),
        methods=names(method),
        targets=target,
        confidence=confidence,
        queries=queries,
        seed=seed,
        out=out,
    )
    show_fooling(result, out / "report.html")


@app.command()
def attack(
    photo: Path,
    model: ModelName,
    threat: ThreatText,
    out: Out,
    attack: Annotated[
        str | None, Option(help="Default: pgd; auto under l1, saliency under l0.")
    ] = None,
    target: Target = None,
    seed: Seed = 0,
    weights: Weights = None,
    mean: Mean = None,
    std: Std = None,
) -> None:
    """Attack one photo and save the result as a PNG."""
    from advbench.cli.tables import show_photo
    from advbench.models.loading import load_model
    from advbench.studies.photo import attack_photo

    loaded = load_model(model, weights, numbers("--mean", mean), numbers("--std", std))
    show_photo(
        attack_photo(
            loaded, photo, threat=threat, out=out, attack=attack, target=target, seed=seed
        ),
        out,
    )


@app.command()
def train(
    data: DataName,
    out: Out,
    recipe: Annotated[
        str, Option(help="Such as adversarial or trades:beta=6; see list.")
    ] = "plain",
    threat: Annotated[str | None, Option(help="For a recipe that needs one.")] = None,
    outliers: Annotated[str | None, Option(help="For the exposure recipe.")] = None,
    base: Annotated[str | None, Option(help="A trained folder, for rbf_head.")] = None,
    network: Annotated[str | None, Option(help="Default: lenet for images, else mlp.")] = None,
    epochs: int = 10,
    batch_size: int = 64,
    learning_rate: float = 0.003,
    bounds: Annotated[tuple[float, float], Option(help="The valid inputs.")] = (0, 1),
    size: Size = None,
    label: Label = None,
    drop: Drop = None,
    seed: Seed = 0,
) -> None:
    """Train a built-in network. The same command goes on after an interruption."""
    from advbench.data import load_data
    from advbench.studies.train import train

    model = train(
        load_data(data, label=label, drop=names(drop)),
        recipe=recipe,
        threat=threat,
        network=network,
        outliers=None if outliers is None else load_data(outliers),
        base=base,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        bounds=bounds,
        size=size,
        seed=seed,
        out=out,
    )
    print(
        f"Trained {model.name}. Use it with: --{'model' if model.classifies else 'watcher'} {out}"
    )


@app.command()
def regress(
    table: Annotated[str, Argument(help="A .csv or .parquet file.")],
    out: Out,
    target: Annotated[str | None, Option(help="The column of numbers to predict.")] = None,
    drop: Drop = None,
    network: Annotated[str, Option(help="mlp, rbf or linear.")] = "mlp",
    band: Annotated[tuple[float, float], Option(help="The quantiles to predict.")] = (0.1, 0.9),
    trim: Annotated[tuple[float, float], Option(help="Rows outside these go.")] = (0.2, 0.8),
    epochs: int = 40,
    seed: Seed = 0,
) -> None:
    """Fit a band of quantiles, and a mean that resists outliers."""
    from advbench.cli.tables import show_regression
    from advbench.data import load_data
    from advbench.studies.regression import regress

    data = load_data(table, label=target, drop=names(drop))
    result = regress(data, network=network, band=band, trim=trim, epochs=epochs, seed=seed, out=out)
    show_regression(result, out / "report.html")


@app.command("list")
def catalogue() -> None:
    """List the attacks, detectors, goals, corruptions, networks, data sets and configs."""
    from advbench.cli.tables import show_catalogue

    show_catalogue()
