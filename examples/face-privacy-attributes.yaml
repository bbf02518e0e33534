# Hide two attributes, at no less than 80% recognition. Add data.root for CelebA; without it the faces are drawn.
method: face-privacy
config:
  faces: {people: 8, attributes: [Male, Wavy_Hair]}
objectives: {attacker_accuracy: min}
constraints: [recognition>=0.8]
