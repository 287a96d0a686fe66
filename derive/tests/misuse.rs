//! Each misuse of the derive is a compile error that points at its cause.
//! `TRYBUILD=overwrite` renews the snapshots.

#[test]
fn misuse_does_not_compile() {
    let cases = trybuild::TestCases::new();
    // With a case that passes, all are built and not only checked. `Table::of` fails only then.
    cases.pass("tests/undeclared/*.rs");
    cases.compile_fail("tests/ui/*.rs");
}
