"""Resize, GridSample and RoiAlign."""

from onnx_graphs.cases.case import IMAGE, case, combinations, f32, i64, node_case

for attributes in [
    *combinations(mode=["cubic"], coordinate_transformation_mode=["half_pixel", "align_corners", "asymmetric"]),
    *combinations(mode=["cubic", "linear"], antialias=[1], exclude_outside=[0, 1]),
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]:
    node_case("Resize", None, f32([1, 1, 0.5, 1.5]), name="scales", attributes=attributes, x=IMAGE)
    node_case("Resize", None, None, [18, 20], name="sizes", attributes={**attributes, "axes": [2, 3]}, x="b 2 4*h w")
node_case(
    "Resize",
    f32([]),
    f32([1, 1, 0.5, 2]),
    attributes={"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"},
    x=IMAGE,
    opset=11,
)
for mode in "nearest", "linear":
    node_case("Upsample", attributes={"mode": mode, "scales": [1.0, 1.0, 2.0, 3.0]}, x=IMAGE, opset=7)
    node_case("Upsample", f32([1, 1, 2, 1.5]), attributes={"mode": mode}, x=IMAGE, opset=9)
for attributes in combinations(
    mode=["linear", "nearest", "cubic"], padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1]
):
    node_case("GridSample", attributes=attributes, x=IMAGE, grid=("b s 3 2", f32, -3.5, 3.5))
node_case("GridSample", name="of a volume", x="b 2 3 h w", grid=("b 2 s 3 3", f32, -1.2, 1.2))
node_case("GridSample", attributes={"mode": "bicubic"}, x=IMAGE, grid=("b s 3 2", f32, -1, 1), opset=16)
for aligns in 0, 1:
    case(
        f"AffineGrid {aligns}",
        lambda g, theta, x, aligns=aligns: g.AffineGrid(theta, g.Shape(x), align_corners=aligns),
        theta="b 2 3",
        x=IMAGE,
    )
BINS = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
REGIONS = {"x": IMAGE, "regions": ("s 4", f32, -6, 24), "numbers": ("s", i64, 0, "b")}
for attributes in combinations(mode=["avg", "max"], coordinate_transformation_mode=["half_pixel", "output_half_pixel"]):
    node_case("RoiAlign", attributes=BINS | attributes, opset=16, **REGIONS)
node_case("RoiAlign", attributes=BINS, opset=10, **REGIONS)
for mode in "half_pixel", "output_half_pixel":
    adaptive = {"sampling_ratio": 0, "mode": "max", "coordinate_transformation_mode": mode}
    case(
        f"RoiAlign by adaptive maxima, {mode}",
        lambda g, x, corners, sides, numbers, attributes=BINS | adaptive: g.RoiAlign(
            x, g.Concat(corners, g.Add(corners, sides), axis=1), numbers, **attributes
        ),
        x=IMAGE,
        corners=("s 2", f32, -6, 12),
        sides=("s 2", f32, 0.1, 24),
        numbers=REGIONS["numbers"],
        opset=16,
    )
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
REGION = f32([0, 0, -0.23, 0.91, 1, 1, 0.77, 0.13])
for attributes in [
    *combinations(nearest_mode=["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    {"mode": "linear"},
    *combinations(mode=["cubic"], exclude_outside=[0, 1]),
]:
    node_case("Resize", REGION, f32([1, 1, 1.5, 0.5]), attributes=CROP | attributes, x=IMAGE)
node_case("Resize", REGION[[2, 3, 6, 7]], None, [1, 5], attributes=CROP | {"mode": "linear", "axes": [2, 3]}, x=IMAGE)
