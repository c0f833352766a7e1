//! A rule's queries: for one key, for many, and for the keys to warm.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::assign::{Answer, assign};
use super::job::Job;
use super::render::{Loaded, Renderer};
use super::statement::{MAX_BATCH, Param, Statement};
use super::table::{Cell, Table};
use crate::config::{self, Batch, CaptureKind, Pattern, Shape, SqlRequest};
use crate::origin::backend::Origin;
use crate::origin::error::{LoadError, one_line};

/// Room for tens of millions of keys; `max_response_size` is meant for one value.
const MAX_WARM_SIZE: usize = 256 << 20;

pub struct Queries {
    request: SqlRequest,
    pattern: Pattern,
    origin: Arc<Origin>,
    single: Arc<Statement>,
    /// `batch_query` for each length of its list, which is a power of two.
    many: [OnceLock<Arc<Statement>>; MAX_BATCH.ilog2() as usize + 1],
    /// Kept until the batch's columns change, as they do when its table is altered.
    layout: Mutex<Option<Arc<Layout>>>,
}

/// How a row of `batch_query` becomes a row of `query`.
struct Layout {
    batch_columns: Vec<String>,
    key: usize,
    /// The columns of `query`, each with its index in the batch.
    columns: Vec<(usize, String)>,
}

impl Queries {
    pub fn new(request: &SqlRequest, pattern: &Pattern, origin: Arc<Origin>) -> Self {
        Self {
            request: request.clone(),
            pattern: pattern.clone(),
            single: Arc::new(Statement::new(&request.query, origin.config().kind)),
            origin,
            many: Default::default(),
            layout: Mutex::new(None),
        }
    }

    pub fn describe(&self, captures: &[String]) -> String {
        let line = |(at, param): (usize, Param)| match param.integer {
            true => format!("\nparameter {} = {}", at + 1, param.text),
            false => format!("\nparameter {} = {:?}", at + 1, param.text),
        };
        let query = config::sql::statement(&self.request.shown_query, self.origin.config().kind);
        query.trim().to_owned() + &self.params(captures).enumerate().map(line).collect::<String>()
    }

    pub async fn load(&self, captures: &[String]) -> Loaded {
        let table = self.origin.run(&self.job(self.single.clone(), self.params(captures).collect())).await?;
        let rows: Vec<_> = table.rows.iter().map(Vec::as_slice).collect();
        self.renderer(table.columns.iter().enumerate())?.render(&rows)
    }

    /// One answer for each of `keys`, which are distinct values of the pattern's only capture.
    pub async fn load_many(&self, keys: &[String]) -> Result<Vec<Answer<Loaded>>, LoadError> {
        let batch = self.request.batch.as_ref().ok_or(LoadError::WrongKind)?;
        let params: Vec<_> = keys.iter().map(|key| self.param(0, key)).collect();
        let statement = self.batch_statement(batch, keys.len());
        let params = statement.list_params(&params, self.origin.config().kind);
        let table = self.origin.run(&self.job(statement, params)).await?;
        if table.rows.is_empty() {
            let nothing = self.renderer(std::iter::empty())?.render(&[]);
            return Ok(keys.iter().map(|_| Answer::Found(nothing.clone())).collect());
        }
        let layout = self.layout(batch, &table).await?;
        let renderer = self.renderer(layout.columns.iter().map(|(at, name)| (*at, name)))?;
        let row_keys: Vec<_> = table.rows.iter().map(|row| &row[layout.key]).collect();
        let render =
            |own: &[usize]| renderer.render(&own.iter().map(|at| &*table.rows[*at]).collect::<Vec<_>>());
        Ok(assign(keys, &row_keys, render))
    }

    pub async fn verify(&self) -> Result<(), LoadError> {
        let single = self.origin.run(&Job::prepare(self.single.clone())).await?;
        self.renderer(single.columns.iter().enumerate())?;
        if let Some(batch) = &self.request.batch {
            let job = Job::prepare(self.batch_statement(batch, 1));
            self.layout(batch, &self.origin.run(&job).await.map_err(within("batch_query"))?).await?;
        }
        if let Some(query) = &self.request.warm_query {
            let job = Job::describe(query, self.origin.config().kind);
            self.capture_columns(&self.origin.run(&job).await.map_err(within("warm_query"))?)?;
        }
        Ok(())
    }

    pub async fn warm_keys(&self) -> Result<Option<Vec<Result<Vec<u8>, String>>>, LoadError> {
        let Some(query) = &self.request.warm_query else { return Ok(None) };
        let job = Job::describe(query, self.origin.config().kind);
        let job = Job { params: Some(Vec::new()), max_size: MAX_WARM_SIZE, ..job };
        let table = self.origin.run(&job).await.map_err(within("warm_query"))?;
        let columns = if table.rows.is_empty() { Vec::new() } else { self.capture_columns(&table)? };
        let key = |(at, row): (usize, &Vec<Cell>)| {
            let values: Option<Vec<_>> =
                columns.iter().map(|at| row[*at].as_capture().map(str::to_owned)).collect();
            let values =
                values.ok_or_else(|| format!("row {} of warm_query has a NULL or binary cell", at + 1))?;
            self.pattern.render(&values).ok_or_else(|| {
                one_line(format!("row {} of warm_query does not fit `{}`: {values:?}", at + 1, self.pattern))
            })
        };
        Ok(Some(table.rows.iter().enumerate().map(key).collect()))
    }

    /// Rounding the length up keeps the number of prepared statements small.
    fn batch_statement(&self, batch: &Batch, keys: usize) -> Arc<Statement> {
        let length = keys.next_power_of_two();
        let statement = || Arc::new(Statement::with_list(&batch.query, self.origin.config().kind, length));
        self.many[length.ilog2() as usize].get_or_init(statement).clone()
    }

    /// For each capture, its column in `warm_query`: by name, or else by position.
    fn capture_columns(&self, table: &Table) -> Result<Vec<usize>, LoadError> {
        let captures = self.pattern.captures();
        let by_name: Option<Vec<_>> = captures.iter().map(|capture| table.column(&capture.name)).collect();
        let (wanted, found) = (captures.len(), table.columns.len());
        by_name.or_else(|| (wanted == found).then(|| (0..wanted).collect())).ok_or_else(|| {
            LoadError::Columns(format!(
                "warm_query has {found} columns; expected one for each of {wanted} captures"
            ))
        })
    }

    async fn layout(&self, batch: &Batch, table: &Table) -> Result<Arc<Layout>, LoadError> {
        let known = self.layout.lock().clone();
        if let Some(layout) = known.filter(|layout| layout.batch_columns == table.columns) {
            return Ok(layout);
        }
        let find = |name: &str, why: &str| {
            let missing =
                || LoadError::Columns(one_line(format!("batch_query has no column `{name}`, {why}")));
            table.column(name).ok_or_else(missing)
        };
        let key = find(&batch.key, "which batch_key names")?;
        let single = self.origin.run(&Job::prepare(self.single.clone())).await?;
        let locate = |name: String| match find(&name, "which query has") {
            // A lone value needs no name: it is the column that is not the key.
            Err(_) if self.request.shape == Shape::Value && table.columns.len() == 2 => Ok((1 - key, name)),
            found => Ok((found?, name)),
        };
        let columns = single.columns.into_iter().map(locate).collect::<Result<_, LoadError>>()?;
        let layout = Arc::new(Layout { batch_columns: table.columns.clone(), key, columns });
        *self.layout.lock() = Some(layout.clone());
        Ok(layout)
    }

    fn renderer<'c>(
        &self,
        columns: impl Iterator<Item = (usize, &'c String)>,
    ) -> Result<Renderer<'_>, LoadError> {
        Renderer::new(columns, self.request.shape, &self.request.json, self.origin.config().max_response_size)
    }

    fn job(&self, statement: Arc<Statement>, params: Vec<Param>) -> Job {
        Job {
            statement,
            params: Some(params),
            max_size: self.origin.config().max_response_size,
            instants: self.request.json.epoch_millis,
            bytes: self.request.shape == Shape::Value,
        }
    }

    fn params(&self, captures: &[String]) -> impl Iterator<Item = Param> {
        self.request.params.iter().map(|&capture| self.param(capture, &captures[capture]))
    }

    fn param(&self, capture: usize, text: &str) -> Param {
        let integer =
            self.pattern.captures().get(capture).is_some_and(|capture| capture.kind == CaptureKind::Int);
        Param { text: text.to_owned(), integer }
    }
}

/// Says which of the rule's queries failed.
fn within(setting: &str) -> impl Fn(LoadError) -> LoadError {
    move |error| match error {
        LoadError::Query { cause, blame } => LoadError::Query { cause: format!("{setting}: {cause}"), blame },
        other => other,
    }
}
