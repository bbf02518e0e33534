"""Face privacy's annotation parsing, data layouts and splits."""

import csv

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support import build_plan

from sweepyard.search.planning.planner import run_preflight_checks
from sweepyard.spaces import InputError
from sweepyard.trainables.methods.face_privacy.annotations import read_attributes, read_identities
from sweepyard.trainables.methods.face_privacy.data import open_data
from sweepyard.trainables.methods.face_privacy.options import FacesOptions
from sweepyard.trainables.methods.face_privacy.selection import select_faces

NAMES = ["Male", "Wavy_Hair"]
VALUES = [[1, -1], [-1, -1], [-1, 1]]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(
    separator=st.sampled_from([" ", "  ", "\t", ",", ";", ", "]),
    line_ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title_lines=st.sampled_from([[], ["3"], ["CelebA attributes, my copy", ""], ["3,,"]]),
    key=st.sampled_from([[], ["image_id"]]),
    spellings=st.sampled_from([("1", "-1"), ("1", "0"), ("TRUE", "FALSE"), ("yes", "No"), ("1.00E+00", "-1.0")]),
    quote=st.sampled_from(["", '"']),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    convert_case=st.sampled_from([str, str.upper]),
)
def test_annotations_parse_equally_in_every_export_format(
    tmp_path, separator, line_ending, title_lines, key, spellings, quote, encoding, convert_case
):
    def write_table(rows):
        lines = [separator.join(f"{quote}{convert_case(cell)}{quote}" for cell in row) for row in rows]
        (tmp_path / "t").write_bytes((line_ending.join(title_lines + lines) + line_ending).encode(encoding))
        return tmp_path / "t"

    rows = [[f"{row}.jpg", *(spellings[value < 0] for value in values)] for row, values in enumerate(VALUES)]
    table = read_attributes(write_table([key + NAMES, *rows]))
    columns = list(table.select_columns(("male", "wavy hair")).values())
    actual = [[column[table.rows[f"{row}.jpg"]] for column in columns] for row in range(3)]
    assert actual == (np.array(VALUES) > 0).tolist()
    header = [[*key, "identity"]] if key else []
    assert read_identities(write_table([*header, ["0.jpg", "7"], ["1.jpg", "12"]])) == {"0.jpg": "7", "1.jpg": "12"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Male Young\n1.jpg 1 1\n2.jpg 1\n", "line 3 has 2 values"),
        ("Male\n1.jpg 1\n2.jpg maybe\n", "line 3: Male should be"),
        ("Male\n1.jpg -1\n2.jpg 0\n", "both 0 and -1"),
        ("Male\n1.jpg -1\n1.JPG 1\n", "line 2 gives 1.JPG other attributes"),
        ("Male\n1.jpg -1\n2 1\n", "line 3"),
        ("Mael\n1.jpg -1\n", "did you mean 'Mael'"),
        ("1.jpg -1 1\n", "the header has 0 names"),
        ("file,Male,Young\n1.jpg,1,\n", "line 2 has 2 values"),
        ("", "no row"),
    ],
)
def test_malformed_attribute_table_is_reported(tmp_path, text, message):
    (tmp_path / "t").write_text(text)
    with pytest.raises(InputError, match=message):
        read_attributes(tmp_path / "t").select_columns(("Male",))


def test_identities_are_normalized_and_incomplete_first_row_is_an_error(tmp_path):
    spellings = ["2880", "02880", "2880.0", "2,880", "2.880", "2\N{NO-BREAK SPACE}880", "2.88E+03"]
    (tmp_path / "t").write_text("".join(f"{row}.jpg;{text}\n" for row, text in enumerate(spellings)), "utf-8")
    assert set(read_identities(tmp_path / "t").values()) == {"2880"}
    (tmp_path / "t").write_text("image_id,identity\n1.jpg,\n2.jpg,17\n")
    with pytest.raises(InputError, match="line 2 should be a file name and an identity"):
        read_identities(tmp_path / "t")


def write_face_directories(root, by_person=False):
    rows = []
    for person, count in {"Ann Lée": 9, "bob": 8, "c": 4, "d": 1, "e": 1, "f": 1}.items():
        (root / person).mkdir(parents=True)
        for index in range(count):
            noise = np.random.default_rng([index, *person.encode()]).integers(256, size=(40, 36, 3), dtype=np.uint8)
            Image.fromarray(noise).save(root / person / f"{index}.PNG")
            rows.append(
                [person if by_person else f"{person}\\{index}.png", "a note, with a comma", int(person == "bob")]
            )
    with (root / "attributes.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["photo", "remark", "Glasses"], *rows])
    return root


@pytest.mark.parametrize("by_person", [False, True])
def test_directory_layout_enrolls_people_by_image_count_in_disjoint_splits(tmp_path, by_person):
    selection = select_faces(
        open_data(None, write_face_directories(tmp_path / "a", by_person)),
        FacesOptions(people=2, attributes=["glasses"]),
    )
    faces = [face for split in selection.splits.values() for face in split]
    assert set(selection.people) == {"Ann Lée", "bob"}
    assert len({face.digest for face in faces}) == len(faces) == 21
    assert selection.attribute_values[:, 0].tolist() == [face.person == "bob" for face in faces]
    unseen_people = [face.person for name, split in selection.splits.items() if "unseen" in name for face in split]
    assert sorted(unseen_people) == list("cdef")


def test_invalid_options_and_damaged_images_are_reported_before_any_trial(tmp_path):
    root = write_face_directories(tmp_path / "a")

    def check_face_options(**faces):
        config = {"faces": {"attributes": ["Glasses"], "people": 2} | faces}
        run_preflight_checks(build_plan("face-privacy", data={"root": root}, preset="demo", config=config))

    for faces, message in [
        ({"people": 4}, "identity d needs at least 3 images .* got 1"),
        ({"identities": ["bob", "bobb"]}, "did you mean 'bob'"),
        ({"identities": ["Ann Lée", "c"]}, "nothing to hide"),
        ({"attributes": ["remark"]}, "line 2: remark should be"),
    ]:
        with pytest.raises(InputError, match=message):
            check_face_options(**faces)
    before = open_data(None, root).fingerprint
    (root / "bob" / "3.PNG").write_bytes((root / "bob" / "3.PNG").read_bytes()[:200])
    assert open_data(None, root).fingerprint != before
    with pytest.raises(InputError, match=r"3\.PNG is damaged"):
        check_face_options()


@pytest.mark.slow
def test_real_celeba_is_read_as_pandas_reads_it(real_data):
    import pandas as pd

    selection = select_faces(open_data(None, real_data), FacesOptions())
    table = pd.read_csv(real_data / "celeba" / "list_attr_celeba.txt", sep=r"\s+", skiprows=1)
    files = [face.name.rpartition("/")[2] for split in selection.splits.values() for face in split]
    assert (table.loc[files, selection.attributes].to_numpy() == 1).tolist() == selection.attribute_values.tolist()
    assert [len(split) for split in selection.splits.values()] == [240, 60, 60, 300, 300, 300]


def test_first_row_with_misspelled_key_is_not_parsed_as_header(tmp_path):
    path = tmp_path / "attributes.csv"
    path.write_text("person,Male,Young\nAnnn,0,1\nbob,1,0\n")
    with pytest.raises(InputError, match="'Annn 0 1' does not name an image or a known person"):
        read_attributes(path, lambda cell: cell in ("Ann", "bob"))
