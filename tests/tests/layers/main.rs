//! Imports run one way: down the sender's layers, and never in a circle.

mod source;

use std::collections::BTreeSet;

use source::{Crate, Import};

/// The sender's modules, from the top. Each may use those after it.
const LAYERS: [&str; 16] = [
    "manual",
    "simulation",
    "front",
    "spool",
    "engine",
    "link",
    "session",
    "queue",
    "store",
    "buffer",
    "config",
    "schema",
    "status",
    "frame",
    "error",
    "sync",
];

/// The crates, and the modules in them, whose children must form no circle.
const PARENTS: [(&str, &[&str]); 14] = [
    ("sender/src", &["buffer"]),
    ("sender/src", &["buffer", "storage"]),
    ("sender/src", &["buffer", "symbols"]),
    ("sender/src", &["buffer", "rules"]),
    ("sender/src", &["buffer", "input", "batch", "arrow"]),
    ("sender/src", &["schema"]),
    ("testkit/src", &[]),
    ("cli/src", &[]),
    ("benches/benches/compare", &[]),
    ("benches/benches/dirty", &[]),
    ("benches/benches/memory", &[]),
    ("benches/src", &[]),
    ("benches/src", &["sink"]),
    ("benches/src", &["workload"]),
];

fn layer_violations(source: &Crate) -> BTreeSet<String> {
    let depth =
        |path: &[String]| LAYERS.iter().position(|it| path.first() == Some(&it.to_string()));
    let unknown = source.modules.iter().filter(|it| !it.is_empty() && depth(it).is_none());
    let unknown = unknown.map(|module| format!("{} is not a known layer", module[0]));
    let imports = source.imports.iter().filter_map(|import| {
        let fault = match (depth(&import.module)?, depth(&import.target)) {
            (_, None) => "from the crate root",
            (from, Some(to)) if to < from => "from a layer above",
            _ => return None,
        };
        Some(describe(import, fault))
    });
    unknown.chain(imports).collect()
}

/// The imports that lie on a circle among the children of `parent`. A parent uses its children,
/// so a name that one of them takes from the parent closes a circle too.
fn circles(source: &Crate, parent: &[&str]) -> BTreeSet<String> {
    let is_inside = |path: &[String]| path.iter().take(parent.len()).eq(parent);
    let children = source.modules.iter().filter(|it| is_inside(it));
    let children: BTreeSet<_> = children.filter_map(|it| it.get(parent.len())).collect();
    assert!(!children.is_empty(), "{parent:?} has no modules");
    let child_of = |path: &[String]| children.get(path.get(parent.len())?).copied();

    let (mut found, mut edges) = (BTreeSet::new(), Vec::new());
    for import in source.imports.iter().filter(|it| is_inside(&it.module) && is_inside(&it.target))
    {
        match (child_of(&import.module), child_of(&import.target)) {
            (Some(_), None) => _ = found.insert(describe(import, "from its parent")),
            (Some(from), Some(to)) if from != to => edges.push((from, to, import)),
            _ => {}
        }
    }
    for &(from, to, import) in &edges {
        let (mut reached, mut next) = (BTreeSet::new(), vec![to]);
        while let Some(module) = next.pop() {
            if reached.insert(module) {
                next.extend(edges.iter().filter(|edge| edge.0 == module).map(|edge| edge.1));
            }
        }
        found.extend(reached.contains(from).then(|| describe(import, "in a circle")));
    }
    found
}

fn describe(Import { module, target }: &Import, fault: &str) -> String {
    let target = String::from_iter(target.iter().map(|name| format!("::{name}")));
    format!("{} takes crate{target} {fault}", module.join("::"))
}

#[test]
fn the_senders_imports_run_down_its_layers() {
    let source = Crate::read("sender/src");
    for layer in LAYERS {
        assert!(source.modules.iter().any(|it| *it == [layer]), "there is no module {layer}");
    }
    let violations = layer_violations(&source);
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn sibling_modules_form_no_circle() {
    let found = PARENTS.map(|(dir, parent)| (dir, circles(&Crate::read(dir), parent)));
    let found = Vec::from_iter(found.iter().filter(|(_, circles)| !circles.is_empty()));
    assert!(found.is_empty(), "{found:#?}");
}

fn violations_in_queue(code: &str) -> Vec<String> {
    Vec::from_iter(layer_violations(&Crate::parse(&format!("mod queue {{ {code} }}"))))
}

#[test]
fn an_upward_import_is_found_in_every_form() {
    for code in [
        "use crate::front::A;",
        "use super::front::A as B;",
        "use self::super::front::A;",
        "use crate::{error::Error, front::{A,}};",
        "use {std::fmt, crate::front::A};",
        "#[cfg(test)] pub(crate) use crate::front::A;",
        "struct S(pub (crate::front::A, u8));",
        "fn f() { for _ in crate::front::A {} }",
        "fn f() { crate::sync::lock::<crate::front::A>() }",
        "fn f() { assert!(matches!(x, crate::front::A { .. })) }",
        "macro_rules! m { () => { $crate::front::A } }",
    ] {
        let expected = ["queue takes crate::front::A from a layer above"];
        assert_eq!(violations_in_queue(code), expected, "{code}");
    }
    assert_eq!(
        violations_in_queue("mod tests { use super::super::front::*; }"),
        ["queue::tests takes crate::front from a layer above"]
    );
}

#[test]
fn a_name_from_the_crate_root_is_found() {
    for code in ["use crate::Error;", "use super::{Error, sync};", "type A = crate::Error;"] {
        assert_eq!(violations_in_queue(code), ["queue takes crate::Error from the crate root"]);
    }
    for code in ["use crate::*;", "use super::*;", "use crate as root;"] {
        assert_eq!(violations_in_queue(code), ["queue takes crate from the crate root"]);
    }
}

#[test]
fn an_unknown_layer_is_found() {
    let violations = layer_violations(&Crate::parse("mod util {}"));
    assert_eq!(Vec::from_iter(violations), ["util is not a known layer"]);
}

#[test]
fn comments_texts_visibilities_and_downward_imports_pass() {
    let code = r#"
        /// See [`crate::front::A`].
        pub(crate) const A: &str = "crate::front::A"; // crate::front::A
        pub(super) use crate::{queue::B, store::{self, Store}};
        mod tests { use super::*; pub(in crate::queue) struct C; }
    "#;
    assert_eq!(violations_in_queue(code), [""; 0]);
}

#[test]
fn a_circle_is_found_with_just_the_imports_on_it() {
    let source = Crate::parse(
        "mod p {
            mod a { use super::{b::B, d::D}; }
            mod b { mod inner { use crate::p::c::C; } }
            mod c { fn f() { super::a::f() } }
            mod d { use crate::q::Q; }
            mod e { use super::{P, a::A}; }
        }",
    );
    let expected = [
        "p::a takes crate::p::b::B in a circle",
        "p::b::inner takes crate::p::c::C in a circle",
        "p::c takes crate::p::a::f in a circle",
        "p::e takes crate::p::P from its parent",
    ];
    assert_eq!(Vec::from_iter(circles(&source, &["p"])), expected);
}
