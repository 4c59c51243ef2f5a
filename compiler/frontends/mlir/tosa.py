"""Today's spelling of TOSA that was printed before 1.0, in the form of `mhlo.RESPELLINGS`."""

RESPELLINGS = [
    ("axis = ", r"(\btosa\.\w+.*\baxis = -?\d+)( : i64|(?= *[,}]))", r"\1 : i32"),
    ('"tosa.const"', r'("tosa\.const"\(\) *<?\{ *value) =', r"\1s ="),
]
