//! Sums up the herds by the shape of their keys, and sets aside what is not a cache.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use quick_cache::unsync::Cache;

use super::history::{Builds, Observation};
use super::shape::Shape;

/// Far more than an application has, unless its keys hold free text. It bounds the memory in that case.
const MOST_SHAPES: usize = 5000;
/// So many keys that differ in one part make that part a name, rather than a few fixed words.
const LEAST_NAMES: usize = 3;
/// Two writes can come together once by chance.
const LEAST_WASTED: u32 = 2;

/// A database, and the shape of some keys in it.
pub type Family = (u32, Shape);

pub struct Findings {
    herds: HashMap<Family, Herds>,
    /// How often keys were used as sessions, counters or locks are. The rarest shapes are forgotten first.
    other_uses: Cache<Family, u32>,
    /// How often a wasted build went on to write a key of a second shape, and one such key.
    pairs: Cache<(Family, Shape), (u32, Vec<u8>)>,
    uncounted_herds: usize,
}

#[derive(Debug, Clone)]
pub struct Herds {
    pub count: u32,
    pub builds: Builds,
    pub largest: u32,
    /// The key of the largest herd.
    pub example: Vec<u8>,
    has_several_keys: bool,
}

pub struct Ranking {
    /// With the most wasted builds first.
    pub stampedes: Vec<(Family, Herds)>,
    /// Shapes that had herds, but are sessions, counters or locks.
    pub set_aside: Vec<Shape>,
    /// Herds that came after the table of shapes was full.
    pub uncounted_herds: usize,
}

impl Default for Findings {
    fn default() -> Self {
        let (other_uses, pairs) = (Cache::new(MOST_SHAPES), Cache::new(MOST_SHAPES));
        Self { herds: HashMap::default(), other_uses, pairs, uncounted_herds: 0 }
    }
}

impl Findings {
    pub fn add(&mut self, db: u32, key: &[u8], observation: Option<Observation>) {
        let Some(observation) = observation else { return };
        let family = (db, Shape::of(key));
        let Observation::Herd(builds) = observation else {
            let uses = self.other_uses.get(&family).map_or(1, |uses| uses.saturating_add(1));
            return self.other_uses.insert(family, uses);
        };
        if self.herds.len() >= MOST_SHAPES && !self.herds.contains_key(&family) {
            self.uncounted_herds += 1;
            return;
        }
        let herd =
            Herds { count: 1, builds, largest: builds.count, example: key.to_vec(), has_several_keys: false };
        self.herds.entry(family).and_modify(|herds| herds.merge(&herd)).or_insert(herd);
    }

    /// Notes that a wasted build of `first` wrote `second` next.
    pub fn add_pair(&mut self, db: u32, first: &[u8], second: &[u8]) {
        let pair = ((db, Shape::of(first)), Shape::of(second));
        let times = self.pairs.get(&pair).map_or(1, |(times, _)| times.saturating_add(1));
        self.pairs.insert(pair, (times, second.to_vec()));
    }

    pub fn rank(self) -> Ranking {
        let mut caches: BTreeMap<_, _> = self.herds.into_iter().collect();
        // A cached value is updated now and then too, but a session or a counter is all the time.
        let is_no_cache = |family: &Family, herds: &mut Herds| {
            family.1.is_named_as_no_cache()
                || self.other_uses.peek(family).is_some_and(|&uses| uses >= herds.wasted())
        };
        let set_aside = caches.extract_if(.., is_no_cache).map(|((_, shape), _)| shape).collect();
        let is_usual = |first, times| {
            times >= LEAST_WASTED
                && caches.get(first).is_some_and(|it| it.can_be_held() && times > it.wasted() / 2)
        };
        let pairs: Vec<_> =
            self.pairs.iter().filter(|((first, _), (times, _))| is_usual(first, *times)).collect();
        // A reader that comes between the two writes of a pair finds the second key and writes it, as with a session.
        let is_paired = |family: &Family, uses: u32| {
            pairs.iter().any(|((first, second), (times, _))| {
                (first.0, second) == (family.0, &family.1) && uses < *times
            })
        };
        let others =
            self.other_uses.iter().filter(|(it, uses)| !caches.contains_key(it) && !is_paired(it, **uses));
        let others: Vec<_> = others.map(|(family, _)| family).collect();
        let pairs = pairs.into_iter().map(|(pair, (_, key))| (pair, key)).collect();
        merge_pairs(&mut caches, pairs, &others);
        merge_names(&mut caches, &others);
        let mut stampedes: Vec<_> =
            caches.into_iter().filter(|(_, herds)| herds.wasted() >= LEAST_WASTED).collect();
        stampedes.sort_by_key(|(_, herds)| Reverse(herds.wasted()));
        Ranking { stampedes, set_aside, uncounted_herds: self.uncounted_herds }
    }
}

/// Joins shapes that are written together under the start that they share, unless that would also take in one of
/// `others`, which are not caches. Django's page cache needs this: its readers miss only a header, and once they have
/// that they read the page, which is written a moment later.
fn merge_pairs(
    caches: &mut BTreeMap<Family, Herds>,
    pairs: BTreeMap<&(Family, Shape), &Vec<u8>>,
    others: &[&Family],
) {
    for ((first @ (db, shape), second), key) in pairs {
        let takes_in_others =
            |shape: &Shape| others.iter().any(|other| other.0 == *db && shape.covers(&other.1));
        // Keys that differ in one name and each have herds only happened to expire together.
        let are_alike = shape.generalisations().any(|general| general.covers(second))
            && caches.contains_key(&(*db, second.clone()));
        if shape == second || are_alike || second.is_named_as_no_cache() || takes_in_others(second) {
            continue;
        }
        if let Some(general) = shape.shared_start(second).filter(|general| !takes_in_others(general)) {
            merge_under(caches, (*db, general));
        } else if let Some(herds) = caches.get(first).cloned() {
            // The second key then needs a rule of its own, even if no herd has missed it.
            caches.entry((*db, second.clone())).or_insert(Herds { example: key.clone(), ..herds });
        }
    }
}

/// Joins single keys such as `product:green-tea` and `product:oolong` as `product:<name>`, unless that would also
/// take in one of `others`, which are not caches.
fn merge_names(caches: &mut BTreeMap<Family, Herds>, others: &[&Family]) {
    let generalisations =
        |(db, shape): &Family| shape.generalisations().map(|it| (*db, it)).collect::<Vec<_>>();
    let mut groups = BTreeMap::<Family, Vec<Family>>::new();
    for (family, _) in caches.iter().filter(|(_, herds)| !herds.has_several_keys) {
        generalisations(family).into_iter().for_each(|it| groups.entry(it).or_default().push(family.clone()));
    }
    for general in others.iter().flat_map(|other| generalisations(other)) {
        groups.remove(&general);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| Reverse(members.len()));
    for (general, members) in groups {
        if members.iter().filter(|member| caches.contains_key(member)).count() >= LEAST_NAMES {
            merge_under(caches, general);
        }
    }
}

/// Puts `general` in the place of every shape that it covers.
fn merge_under(caches: &mut BTreeMap<Family, Herds>, general: Family) {
    let covered: Vec<_> =
        caches.extract_if(.., |family, _| family.0 == general.0 && general.1.covers(&family.1)).collect();
    for (_, herds) in covered {
        caches.entry(general.clone()).and_modify(|all| all.merge(&herds)).or_insert(herds);
    }
}

impl Herds {
    /// All builds but one of each herd.
    pub fn wasted(&self) -> u32 {
        self.builds.count - self.count
    }

    /// Whether a rule could have held most of the readers.
    pub fn can_be_held(&self) -> bool {
        self.builds.unprotected <= self.builds.count / 2
    }

    fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.builds.add(other.builds);
        self.has_several_keys |= other.has_several_keys || self.example != other.example;
        // Ties go by the key, so that the report does not depend on the order of a hash table.
        if (other.largest, &self.example) > (self.largest, &other.example) {
            (self.largest, self.example) = (other.largest, other.example.clone());
        }
    }
}
