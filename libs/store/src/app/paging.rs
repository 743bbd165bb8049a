//! Keyset pagination for lists, so that a late page is as cheap to read as the first.

use futures::TryStreamExt;
use hangar_domain::api::{Page, Paging};
use hangar_domain::outcome::Cause;
use hangar_domain::reason::Reason;
use serde::de::DeserializeOwned;
use sqlx::types::Json;
use sqlx::{Encode, Postgres, QueryBuilder, Row, Type};

use super::Person;
use crate::{Decision, Result};

const DEFAULT_LIMIT: u16 = 50;
const MAX_LIMIT: u16 = 500;
/// A page ends early once it has this much JSON, so that 500 very long items cannot fill the server's memory.
const MAX_PAGE_BYTES: usize = 4 * 1024 * 1024;

/// A list query under construction: a table or view, and its filters.
pub(super) struct Select(QueryBuilder<Postgres>);

/// A list's sort order. Each variant names the sort key, which must be unique within the list.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Ascending(&'static str),
    Descending(&'static str),
    /// Ascending by one or more text columns, separated by commas.
    Text(&'static str),
}

impl Select {
    pub fn from(relation: &'static str) -> Self {
        Self(QueryBuilder::new(format!("WITH item AS NOT MATERIALIZED (SELECT * FROM {relation} WHERE true")))
    }

    /// Adds a condition that has no value to bind.
    pub fn only(mut self, condition: &'static str) -> Self {
        self.0.push(" AND ").push(condition);
        self
    }

    /// Adds the condition, with `value` bound to each `?` in it. Does nothing if `value` is `None`.
    pub fn and<'v, T>(self, condition: &'static str, value: Option<T>) -> Self
    where
        T: Encode<'v, Postgres> + Type<Postgres> + Clone,
    {
        self.push_condition(condition, value)
    }

    fn push_condition<'v, T>(mut self, condition: &str, value: Option<T>) -> Self
    where
        T: Encode<'v, Postgres> + Type<Postgres> + Clone,
    {
        if let Some(value) = value {
            self.0.push(" AND ");
            for (index, piece) in condition.split('?').enumerate() {
                if index > 0 {
                    self.0.push_bind(value.clone());
                }
                self.0.push(piece);
            }
        }
        self
    }

    /// Completes the query, whose rows are `[cursor, item]` pairs. It asks for one row more than the limit, to learn
    /// whether there is a next page.
    fn finish(self, order: Order, paging: &Paging) -> Decision<QueryBuilder<Postgres>> {
        let (Self(mut query), key, direction) = match order {
            Order::Ascending(key) => {
                (self.push_condition(&format!("{key} > ?"), numeric_cursor(paging)?), key, "")
            }
            Order::Descending(key) => {
                (self.push_condition(&format!("{key} < ?"), numeric_cursor(paging)?), key, "DESC")
            }
            Order::Text(key) => {
                let parts: Vec<_> = (1..=key.split(',').count()).map(|part| format!("(?)[{part}]")).collect();
                (
                    self.push_condition(
                        &format!("({key}) > ({})", parts.join(", ")),
                        parse_cursor(paging, decode_text_cursor)?,
                    ),
                    key,
                    "",
                )
            }
        };
        let next = match order {
            Order::Text(_) => format!("encode(convert_to(concat_ws(' ', {key}), 'UTF8'), 'hex')"),
            _ => format!("{key}::text"),
        };
        query.push(format_args!(" ORDER BY {key} {direction} LIMIT ")).push_bind(limit(paging)? + 1);
        query.push(format_args!(
            ") SELECT jsonb_build_array({next}, item) FROM item ORDER BY {key} {direction}"
        ));
        Ok(query)
    }
}

pub(super) fn invalid(message: &str) -> Cause {
    Cause::new(Reason::InvalidRequest, message)
}

pub(super) fn limit(paging: &Paging) -> Decision<i64> {
    match paging.limit.unwrap_or(DEFAULT_LIMIT) {
        limit @ 1..=MAX_LIMIT => Ok(limit.into()),
        _ => Err(invalid("limit must be from 1 to 500")),
    }
}

pub(super) fn numeric_cursor(paging: &Paging) -> Decision<Option<i64>> {
    parse_cursor(paging, |digits| digits.parse().ok())
}

fn decode_text_cursor(cursor: &str) -> Option<Vec<String>> {
    let text = String::from_utf8(hex::decode(cursor).ok()?).ok().filter(|text| !text.contains('\0'))?;
    Some(text.split(' ').map(str::to_owned).collect())
}

fn parse_cursor<T>(paging: &Paging, parse: impl Fn(&str) -> Option<T>) -> Decision<Option<T>> {
    let cursor = paging.cursor.as_deref().filter(|cursor| !cursor.is_empty());
    cursor
        .map(|cursor| parse(cursor).ok_or_else(|| invalid("cursor is not the next of an earlier page")))
        .transpose()
}

/// Trims a filter that a person typed, and returns `None` if it is empty. Postgres rejects NUL, so NUL becomes U+FFFD
/// and the filter simply fails to match.
pub(super) fn normalize_filter(filter: &str) -> Option<String> {
    Some(filter.trim().replace('\0', "\u{fffd}")).filter(|text| !text.is_empty())
}

impl Person {
    pub(super) async fn page<T: DeserializeOwned + Send + Unpin + 'static>(
        &self,
        select: Select,
        order: Order,
        paging: &Paging,
    ) -> Result<Decision<Page<T>>> {
        let mut query = match select.finish(order, paging) {
            Ok(query) => query,
            Err(cause) => return Ok(Err(cause)),
        };
        let limit = usize::from(paging.limit.unwrap_or(DEFAULT_LIMIT));
        let (mut page, mut cursor, mut bytes) = (Page { items: Vec::new(), next: None }, None, 0);
        let mut transaction = self.begin().await?;
        let mut rows = query.build().fetch(&mut *transaction);
        while let Some(row) = rows.try_next().await? {
            if page.items.len() == limit || bytes > MAX_PAGE_BYTES {
                page.next = cursor;
                break;
            }
            bytes += row.try_get_raw(0)?.as_bytes().map_or(0, <[u8]>::len);
            let Json((after, item)) = row.try_get(0)?;
            cursor = Some(after);
            page.items.push(item);
        }
        drop(rows);
        transaction.commit().await?;
        Ok(Ok(page))
    }
}
