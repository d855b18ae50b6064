import pytest

from reprise.kernel_bridge.guest.expansion import expand

VALUES = {"f": "a.txt", "n": 2, "files": ["x", "y"], "PATH": "data.csv"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cat {f} $f ${f} '{f}' $f.bak", "cat a.txt a.txt a.txt 'a.txt' a.txt.bak"),
        ("wc {' '.join(files)} {len(files) * n} | awk '{print $1}'", "wc x y 4 | awk '{print $1}'"),
        ("cat {f!r} {n:03d} {files[1:]!s} {PATH} $PATH", "cat 'a.txt' 002 ['y'] data.csv $PATH"),
        ("make n={n:>2} 'h/?a&f=1' && rm $n/$f", "make n= 2 'h/?a&f=1' && rm 2/a.txt"),
        ("f=$f; echo $$f ${{f}} '{{\"a\": {n} }}'", "f=a.txt; echo $f ${f} '{\"a\": 2 }'"),
        ('for f in *; do head -{n} "$f" ${f%.c}; done', 'for f in *; do head -2 "$f" ${f%.c}; done'),
    ],
)
def test_pythons_values_are_put_in(command, expected):
    assert expand(command, dict(VALUES)) == expected


@pytest.mark.parametrize(
    "command",
    [
        "grep -E '[0-9]{3}x{2,4}' $HOME $1",
        """curl -d '{"a":1}' -d '{"a":{"b":true}}'""",
        "awk '{print}' | perl -ne 'print $n'",
        "mkdir {f,n} {1..3}; find . -exec rm {} +",
        "docker ps --format '{{.ID}}'",
        "ls | while read -r f; do n=1; echo $f ${n}; done",
    ],
)
def test_what_is_the_shells_stays(command):
    assert expand(command, dict(VALUES)) == command
