//! Reads `#[qwp(…)]`.

use syn::ext::IdentExt;
use syn::{Attribute, Error, Ident, Lit, LitInt, LitStr, Result};

/// The keys that take text, and the one that takes a number. The others stand alone.
const KEYS_WITH_TEXT: [&str; 5] = ["table", "rename", "type", "partition_by", "ttl"];
const KEY_WITH_NUMBER: &str = "capacity";

/// The keys on one struct, field or variant.
pub struct Attributes(Vec<(Ident, Option<Lit>)>);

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
                let has_text = KEYS_WITH_TEXT.contains(&&*name);
                let value = match meta.value() {
                    Ok(value) if has_text => Some(Lit::Str(value.parse()?)),
                    Ok(value) if name == KEY_WITH_NUMBER => Some(Lit::Int(value.parse()?)),
                    Ok(_) => return Err(meta.error(format_args!("`{name}` takes no value"))),
                    Err(_) if has_text => {
                        return Err(meta.error(format_args!("write `{name} = \"…\"`")));
                    }
                    Err(_) if name == KEY_WITH_NUMBER => {
                        return Err(meta.error(format_args!("write `{name} = 1000`")));
                    }
                    Err(_) => None,
                };
                found.0.push((key.clone(), value));
                Ok(())
            })?;
        }
        Ok(found)
    }

    pub fn key(&self, name: &str) -> Option<&Ident> {
        self.0.iter().map(|(key, _)| key).find(|key| *key == name)
    }

    pub fn text(&self, name: &str) -> Option<&LitStr> {
        if let Lit::Str(text) = self.value(name)? { Some(text) } else { None }
    }

    pub fn number(&self, name: &str) -> Option<&LitInt> {
        if let Lit::Int(number) = self.value(name)? { Some(number) } else { None }
    }

    /// What `parse` makes of the text of the key `name`. If nothing, the error gives the `rule`.
    pub fn read<T>(
        &self,
        name: &str,
        parse: fn(&str) -> Option<T>,
        rule: &str,
    ) -> Result<Option<T>> {
        let read =
            |text: &LitStr| parse(&text.value()).ok_or_else(|| Error::new(text.span(), rule));
        self.text(name).map(read).transpose()
    }

    fn value(&self, name: &str) -> Option<&Lit> {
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
