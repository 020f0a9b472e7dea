"""`About` describes what a dataset's numbers mean."""

from typing import Literal

from pointsea.settings import Strict

Axis = Literal["y", "z"]


class About(Strict):
    """What a dataset's numbers mean. Every field is optional.

    A `Source` returns one, and preparation fills in what it measures. A model file stores the result, so that new
    files are treated as its training data was.

    Attributes:
        task: The task to run unless the settings name another.
        classes: The names of the classes of whole clouds. `Sample.label` indexes them.
        class_folders: Each class's folder, if the files lie in folders that are not named after their classes.
        point_classes: The names of the classes of points. `Sample.targets` indexes them. If a source leaves this
            empty, the classes are the different labels that its samples have.
        point_ids: The number that stands for each point class in files, and so in predictions.
        parts: For part segmentation, the indices of the point classes that each class of cloud can have.
        inputs: The channels that a network gets beside x, y and z. With None, it gets them all.
        measures: For objects, which of `size` and `height` a network gets after those channels, in order, each with
            the mean and standard deviation that standardise it.
        spreads: The mean and standard deviation, over the training samples, of each channel that is neither a colour
            nor a normal. Preparation measures them, and batches are standardised with them.
        columns: The names that the user gave to the columns of files without a header.
        frame: How coordinates are normalised. `given` leaves them as in the file. `sphere` centres each cloud and
            scales it into the unit sphere. `local` centres it, keeps its scale, and puts its floor at height zero.
            A source must yield its samples in this frame, and `predict` brings new files into it.
        up: The axis that points up.
        upright: Whether that axis means anything. If not, as with `rotation: any`, scenes get no heights.
        mesh_up: The axis that points up in mesh files, if that is another.
        network_up: The axis that is up for a fine-tuned network, if its first training had another. The model turns
            its inputs accordingly.
        voxel: The edge of the cubes in each of which a scene keeps one point. With None, it is set from the spacing
            of the training points.
        local_ground: Whether a scene's points get their heights above the ground near them, and not above its floor.
        rules: The edition of the rules by which the files were read. A model without this field has the first.
        found_columns: The names that were guessed for the columns of files without a header.
        label_field: The field that holds the labels. None if they are in files of their own, or there are none.
        colour_depth: The bits of each colour in files that do not show it, or 1 for colours from 0 to 1.
        extensions: The user's own extensions for tables of text.
        unused: The files' fields that are neither labels nor inputs by default.

    Example:
        >>> About(classes=["chair", "table"], frame="sphere", up="z").up_column
        2
    """

    task: str = "classification"
    classes: list[str] = []
    class_folders: list[str] = []
    point_classes: list[str] = []
    point_ids: list[int] = []
    parts: list[list[int]] = []
    inputs: list[str] | None = None
    measures: dict[str, tuple[float, float]] = {}
    spreads: dict[str, tuple[float, float]] = {}
    columns: list[str] = []
    frame: Literal["given", "sphere", "local"] = "given"
    up: Axis = "y"
    upright: bool = True
    mesh_up: Axis | None = None
    network_up: Axis | None = None
    voxel: float | None = None
    local_ground: bool = False
    rules: int = 1
    found_columns: list[str] = []
    label_field: str | None = None
    colour_depth: Literal[1, 8, 16] | None = None
    extensions: list[str] = []
    unused: list[str] = []

    @property
    def up_column(self) -> int:
        """The index of the coordinate that points up: 1 for y, or 2 for z."""
        return "xyz".index(self.up)


# These say how the files were read. The fingerprint covers the numbers that this gave, and so leaves them out.
HOW_READ = {"rules", "found_columns", "label_field", "colour_depth", "extensions", "unused"}
