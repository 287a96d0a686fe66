//! Reads `#[qwp(…)]`.

use syn::ext::IdentExt;
use syn::{Attribute, Error, Ident, LitStr, Result};

/// The keys that take text. The others stand alone.
const KEYS_WITH_TEXT: [&str; 2] = ["table", "rename"];

/// The keys on one struct, field or variant.
pub struct Attributes(Vec<(Ident, Option<LitStr>)>);

impl Attributes {
    /// Refuses a key that is repeated, or is not among those `allowed` in this `place`.
    pub fn parse(attributes: &[Attribute], place: &str, allowed: &[&str]) -> Result<Self> {
        let mut found = Self(Vec::new());
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("qwp")) {
            attribute.parse_nested_meta(|meta| {
                let key = meta.path.require_ident()?;
                let name = key.to_string();
                if !allowed.contains(&&*name) {
                    let choice = match allowed {
                        [] => "none".to_owned(),
                        _ => format!("`{}`", allowed.join("`, `")),
                    };
                    let fault = format!("`{name}` is not an attribute of {place}, which takes");
                    return Err(meta.error(format_args!("{fault} {choice}")));
                }
                if found.key(&name).is_some() {
                    return Err(meta.error(format_args!("`{name}` is given twice")));
                }
                let text = match (KEYS_WITH_TEXT.contains(&&*name), meta.value()) {
                    (true, Ok(value)) => Some(value.parse()?),
                    (false, Err(_)) => None,
                    (true, _) => return Err(meta.error(format_args!("write `{name} = \"…\"`"))),
                    (false, _) => return Err(meta.error(format_args!("`{name}` takes no value"))),
                };
                found.0.push((key.clone(), text));
                Ok(())
            })?;
        }
        Ok(found)
    }

    pub fn key(&self, name: &str) -> Option<&Ident> {
        self.0.iter().map(|(key, _)| key).find(|key| *key == name)
    }

    pub fn text(&self, name: &str) -> Option<&LitStr> {
        self.0.iter().find(|(key, _)| key == name)?.1.as_ref()
    }

    /// Whether the key `name` is given. It goes with no other.
    pub fn has_alone(&self, name: &str) -> Result<bool> {
        self.has_only(name, &[])
    }

    /// Whether the key `name` is given. It goes with no others but `companions`.
    pub fn has_only(&self, name: &str, companions: &[&str]) -> Result<bool> {
        let is_other = |key: &Ident| key != name && !companions.iter().any(|it| key == it);
        match (self.key(name), self.0.iter().find(|(key, _)| is_other(key))) {
            (Some(_), Some((other, _))) => {
                Err(Error::new(other.span(), format_args!("`{other}` does not go with `{name}`")))
            }
            (key, _) => Ok(key.is_some()),
        }
    }

    /// What the server calls the field or variant `ident`, spanned where that is spelt.
    pub fn name_of(&self, ident: &Ident) -> LitStr {
        let own = || LitStr::new(&ident.unraw().to_string(), ident.span());
        self.text("rename").cloned().unwrap_or_else(own)
    }
}
