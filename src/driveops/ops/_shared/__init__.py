"""What several families use. It imports none of them."""
