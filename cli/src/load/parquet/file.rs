//! Opens a Parquet file so that its times come out right.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;

use crate::exit::Failure;
use crate::load::guess::FIRST_ROWS;
use crate::load::input::unreadable;

pub struct ParquetFile {
    file: File,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    /// The reader makes nanoseconds of Spark's INT96 times, and wraps those past 2262 around. So a
    /// column with such times is read in microseconds.
    pub fn open(file: File) -> Result<Self, Failure> {
        let metadata =
            ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).map_err(unreadable)?;
        let leaves = metadata.parquet_schema().columns().iter();
        let int96 = leaves.filter(|leaf| leaf.physical_type() == Type::INT96);
        let paths = Vec::from_iter(int96.map(|leaf| leaf.path().string()));
        let mut this = Self { file, metadata: metadata.clone() };
        if paths.is_empty() {
            return Ok(this);
        }
        this.metadata = in_micros(&metadata, &paths)?;
        let mut distant = Vec::new();
        for path in paths {
            let is_distant = this.any_time(&path, |micros| micros.checked_mul(1000).is_none())?;
            distant.extend(is_distant.then_some(path));
        }
        this.metadata = in_micros(&metadata, &distant)?;
        Ok(this)
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows().try_into().unwrap_or(0)
    }

    pub fn batches(&self) -> Result<impl Iterator<Item = Result<RecordBatch, Failure>>, Failure> {
        self.read(ProjectionMask::all())
    }

    /// Whether `holds` for any count in the whole column of timestamps at `path`.
    pub fn any_time(&self, path: &str, holds: impl Fn(i64) -> bool) -> Result<bool, Failure> {
        let schema = self.metadata.parquet_schema();
        let mut leaves = schema.columns().iter();
        let leaf =
            leaves.position(|leaf| leaf.path().string() == path && leaf.max_rep_level() == 0);
        for records in self.read(ProjectionMask::leaves(schema, leaf))? {
            let Some(mut array): Option<ArrayRef> = records?.columns().first().cloned() else {
                break;
            };
            while let Some(parent) = array.as_struct_opt() {
                array = parent.column(0).clone();
            }
            let counts = arrow_cast::cast(&array, &DataType::Int64).map_err(unreadable)?;
            if counts.as_primitive::<Int64Type>().iter().flatten().any(&holds) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read(
        &self,
        columns: ProjectionMask,
    ) -> Result<impl Iterator<Item = Result<RecordBatch, Failure>> + use<>, Failure> {
        let file = self.file.try_clone().map_err(unreadable)?;
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
        let reader = builder.with_projection(columns).with_batch_size(FIRST_ROWS).build();
        Ok(reader.map_err(unreadable)?.map(|records| records.map_err(unreadable)))
    }
}

/// `metadata`, with the timestamps at `paths` in microseconds.
fn in_micros(
    metadata: &ArrowReaderMetadata,
    paths: &[String],
) -> Result<ArrowReaderMetadata, Failure> {
    fn retyped(field: &FieldRef, path: &str, paths: &[String]) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Timestamp(_, zone) if paths.iter().any(|other| other == path) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            DataType::Struct(fields) => {
                let inner =
                    |field: &FieldRef| retyped(field, &format!("{path}.{}", field.name()), paths);
                DataType::Struct(fields.iter().map(inner).collect())
            }
            other => other.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    let fields = metadata.schema().fields().iter().map(|field| retyped(field, field.name(), paths));
    let options =
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(Vec::from_iter(fields))));
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options).map_err(unreadable)
}
