"""The algorithms that fit a `Model`: CART, boosting, optimal trees and identification."""
