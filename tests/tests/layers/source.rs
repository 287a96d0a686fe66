//! Finds the modules of a crate, and the paths by which they name each other.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path from the crate's root.
pub type Segments = Vec<String>;

#[derive(Default)]
pub struct Crate {
    pub modules: Vec<Segments>,
    pub imports: Vec<Import>,
}

/// A path that starts with `crate`, `$crate` or `super`, in a `use` or anywhere else in code.
pub struct Import {
    pub module: Segments,
    pub target: Segments,
}

impl Crate {
    /// Reads all the files under `dir`, which is relative to the workspace.
    pub fn read(dir: &str) -> Self {
        let mut source = Self::default();
        source.add_dir(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(dir), &[]);
        source
    }

    /// Takes the text of a crate whose modules are all inline.
    pub fn parse(text: &str) -> Self {
        let mut source = Self::default();
        source.add_module(text.parse().unwrap(), &[]);
        source
    }

    fn add_dir(&mut self, dir: &Path, module: &[String]) {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            if path.is_dir() {
                self.add_dir(&path, &child(module, name));
            } else if path.extension().is_some_and(|it| it == "rs") {
                let is_own_file =
                    name == "mod" || (module.is_empty() && matches!(name, "lib" | "main"));
                let module = if is_own_file { module.to_vec() } else { child(module, name) };
                self.add_module(fs::read_to_string(&path).unwrap().parse().unwrap(), &module);
            }
        }
    }

    fn add_module(&mut self, tokens: TokenStream, module: &[String]) {
        self.modules.push(module.to_vec());
        self.scan(tokens, module);
    }

    /// Works on tokens, since a syntax tree does not reach into macros. Comments are not among
    /// them, and a doc comment is one string.
    fn scan(&mut self, tokens: TokenStream, module: &[String]) {
        use TokenTree::{Group, Ident};
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            rest = match rest {
                [Ident(word), Ident(name), Group(body), rest @ ..] if word == "mod" => {
                    self.add_module(body.stream(), &child(module, name));
                    rest
                }
                // A visibility such as `pub(super)` imports nothing.
                [Ident(word), Group(scope), rest @ ..]
                    if word == "pub" && is_visibility(scope.stream()) =>
                {
                    rest
                }
                [Ident(word), ..] if word == "crate" || word == "super" => {
                    self.follow(rest, module.to_vec(), module)
                }
                [Group(group), rest @ ..] => {
                    self.scan(group.stream(), module);
                    rest
                }
                _ => &rest[1..],
            };
        }
    }

    /// Records each path of the tree at the start of `tokens`, and returns the tokens after it.
    fn follow<'t>(
        &mut self,
        tokens: &'t [TokenTree],
        mut target: Segments,
        module: &[String],
    ) -> &'t [TokenTree] {
        let rest = match tokens {
            [TokenTree::Group(group), rest @ ..] if group.delimiter() == Delimiter::Brace => {
                let branches = Vec::from_iter(group.stream());
                for branch in branches.split(|it| is(it, ',')).filter(|it| !it.is_empty()) {
                    self.follow(branch, target.clone(), module);
                }
                return rest;
            }
            [TokenTree::Ident(name), rest @ ..] => {
                match name.to_string().as_str() {
                    "crate" => target.clear(),
                    "super" => drop(target.pop()),
                    "self" => {}
                    name => target.push(name.into()),
                }
                match rest {
                    [a, b, rest @ ..] if is(a, ':') && is(b, ':') => {
                        return self.follow(rest, target, module);
                    }
                    _ => rest,
                }
            }
            _ => tokens,
        };
        self.imports.push(Import { module: module.to_vec(), target });
        rest
    }
}

fn child(module: &[String], name: impl ToString) -> Segments {
    [module, &[name.to_string()]].concat()
}

fn is(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == mark)
}

fn is_visibility(scope: TokenStream) -> bool {
    let scope = scope.to_string();
    scope == "crate" || scope == "super" || scope.starts_with("in ")
}
