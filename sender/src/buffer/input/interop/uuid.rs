use qwp_protocol::Uuid;

use crate::buffer::input::row::value::column_values;

column_values! {
    uuid::Uuid => |id, cell| cell.set(Uuid::from_u128(id.as_u128()));
}
