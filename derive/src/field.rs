//! What each field of a struct becomes in its row.

use std::collections::HashMap;

use proc_macro2::Span;
use qwp_protocol::limits::MAX_NAME_LEN;
use qwp_protocol::names;
use syn::{Error, FieldsNamed, Ident, LitStr, Result, Type};

use crate::attributes::Attributes;

/// What the server calls the designated column of a table that it creates.
const TIME_NAME: &str = "timestamp";

/// A field that is written.
pub struct Field<'a> {
    pub ident: &'a Ident,
    pub ty: &'a Type,
    pub role: Role,
    pub attributes: Attributes,
}

pub enum Role {
    Column(LitStr),
    Symbol(LitStr),
    Time,
    Flattened,
    /// A map whose values are symbols.
    FlattenedSymbols,
}

/// The fields that are not skipped. Their names are valid, and differ.
pub fn written(fields: &FieldsNamed) -> Result<Vec<Field<'_>>> {
    let mut taken = HashMap::new();
    crate::all(fields.named.iter().filter_map(|field| {
        let field = Field::parse(field).transpose()?;
        Some(field.and_then(|field| field.take_name(&mut taken).map(|()| field)))
    }))
}

fn check_name(name: &LitStr) -> Result<()> {
    names::check_column(&name.value(), MAX_NAME_LEN).map_err(|cause| {
        Error::new(name.span(), format_args!("column {:?}: {cause}", name.value()))
    })
}

impl<'a> Field<'a> {
    fn parse(field: &'a syn::Field) -> Result<Option<Self>> {
        let keys = ["symbol", "at", "rename", "skip", "flatten", "key", "type", "capacity"];
        let attributes = Attributes::parse(&field.attrs, "a field", &keys)?;
        let (Some(ident), false) = (&field.ident, attributes.has_alone("skip")?) else {
            return Ok(None);
        };
        let role = if attributes.has_only("at", &["rename", "key", "type"])? {
            attributes.text("rename").map_or(Ok(()), check_name)?;
            Role::Time
        } else if attributes.has_only("flatten", &["symbol"])? {
            if attributes.key("symbol").is_some() {
                Role::FlattenedSymbols
            } else {
                Role::Flattened
            }
        } else {
            let name = attributes.name_of(ident);
            check_name(&name)?;
            if attributes.key("symbol").is_some() { Role::Symbol(name) } else { Role::Column(name) }
        };
        Ok(Some(Self { ident, ty: &field.ty, role, attributes }))
    }

    /// The column that it fills, in the spelling by which the server compares names.
    pub fn folded_name(&self) -> Option<String> {
        match &self.role {
            Role::Column(name) | Role::Symbol(name) => Some(names::fold(&name.value()).into()),
            Role::Time => Some(TIME_NAME.into()),
            Role::Flattened | Role::FlattenedSymbols => None,
        }
    }

    /// `taken` says for each name which field has it, and whether as the time.
    fn take_name(&self, taken: &mut HashMap<String, (&'a Ident, bool)>) -> Result<()> {
        let Some(name) = self.folded_name() else { return Ok(()) };
        let is_time = matches!(self.role, Role::Time);
        let Some(&(other, other_is_time)) = taken.get(&name) else {
            taken.insert(name, (self.ident, is_time));
            return Ok(());
        };
        let fault = match (is_time, other_is_time) {
            (true, true) => format!("a row has one time, and `{other}` is marked `at` already"),
            (false, false) => {
                format!("`{other}` fills the column {name:?} already; letter case is ignored")
            }
            _ => format!(
                "this field clashes with `{other}`: a row's time goes to the column \
                 {TIME_NAME:?}, so no other field can have that name"
            ),
        };
        Err(Error::new(self.name_span(), fault))
    }

    fn name_span(&self) -> Span {
        match &self.role {
            Role::Column(name) | Role::Symbol(name) => name.span(),
            Role::Time | Role::Flattened | Role::FlattenedSymbols => self.ident.span(),
        }
    }
}
